"""The demo's time and test scores, one seed a call. Results accumulate in results/training.json.

python -m benchmarks.training OUT            # the whole demo; give a new folder
python -m benchmarks.training OUT --seed 1   # other labels and weights, from the bank that the first call built
"""

import argparse
import json
import time
from pathlib import Path

from benchmarks.measure import save

RESULTS = Path(__file__).parent / "results" / "training.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    run_folder = args.out / f"seed-{args.seed}" if args.seed else args.out
    if run_folder.exists():
        parser.error(f"{run_folder} exists, and a resumed run would say nothing about time")

    start = time.perf_counter()
    from sentbank import api
    from sentbank.demo import RECIPE, run_demo

    if args.seed == 0:
        result, timed = run_demo(args.out), "ingest, index and train"
    else:
        files = {split: args.out / "data" / f"{split}.parquet" for split in ("train", "dev", "test")}
        result, timed = api.train(args.out / "bank", **files, out=run_folder, seed=args.seed, **RECIPE), "train"
    run = {
        "timed": timed,
        "wall_seconds": round(time.perf_counter() - start, 1),
        **result.model_dump(include={"baseline", "teacher", "student", "counts", "seconds"}),
    }
    earlier = json.loads(RESULTS.read_text())["seeds"] if RESULTS.exists() else {}
    save("training", {"recipe": RECIPE, "seeds": {**earlier, str(args.seed): run}})


if __name__ == "__main__":
    main()

"""Ingest beside a peer, on the same files in the same run. Each side's time includes starting its processes.

    python -m benchmarks.ingest ray-data CORPUS
    python -m benchmarks.ingest datatrove CORPUS --python ENV/bin/python --every 4

sentbank runs twice: with its defaults, which do without Ray for a small input, and made to use Ray.
CORPUS is a folder of .jsonl.zst files with a `text` key. ENV has `datatrove[processing,io]` and `spacy`.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import pyarrow as pa

from benchmarks.ingest_measure import measure, measure_sentbank
from benchmarks.measure import save


def thin(corpus: Path, every: int, out: Path) -> int:
    """Copy every nth document, and return the bytes of JSON."""
    size = 0
    for path in sorted(corpus.glob("*.jsonl.zst")):
        with pa.input_stream(path) as source, pa.output_stream(out / path.name) as target:
            size += target.write(b"".join(source.read().splitlines(keepends=True)[::every]))
    return size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["ray-data", "datatrove"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--python", default=sys.executable, help="the peer's interpreter")
    parser.add_argument("--every", type=int, default=1, help="give both sides every nth document")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    module = f"benchmarks.ingest_{args.peer.replace('-', '_')}"
    ours, on_ray, theirs = [], [], []
    with tempfile.TemporaryDirectory() as corpus:
        size = thin(args.corpus, args.every, Path(corpus))
        for _ in range(args.repeats):
            ours.append(measure_sentbank(Path(corpus)))
            on_ray.append(measure_sentbank(Path(corpus), on_ray=True))
            with tempfile.TemporaryDirectory() as out:
                theirs.append(measure(args.python, "-m", module, corpus, out))
    ours_s, on_ray_s, theirs_s = (statistics.median(run["seconds"] for run in side) for side in (ours, on_ray, theirs))
    results = {"input_mb": round(size / 1e6), "sentbank": ours, "sentbank_on_ray": on_ray, args.peer: theirs}
    ratios = {"times_as_fast": round(theirs_s / ours_s, 2), "times_as_fast_on_ray": round(theirs_s / on_ray_s, 2)}
    save(f"ingest-{args.peer}", {**results, **ratios})


if __name__ == "__main__":
    main()

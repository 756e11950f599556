"""What the training benchmarks share: the few-shot protocol, and results that survive an interruption."""

import fcntl
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import RESULTS, save
from sentbank.train.examples import read_examples

TASKS = ("sst2", "sst5", "cr", "imp", "trec")
SEEDS = (0, 1, 2)
SHOTS = 20
DEV_LABELS = 200


def few_shot_settings(tasks: Path, name: str, work: Path) -> dict[str, object]:
    """The whole test file, and the same 200 dev examples, in their natural proportions, for every system."""
    dev, path = read_examples(tasks / name / "dev.tsv"), work / f"{name}-dev.parquet"
    if not path.exists():
        dev = dev.take(np.random.default_rng(0).permutation(len(dev))[:DEV_LABELS])
        work.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"text": dev.texts, "label": dev.labels}), path)
    return {"train": tasks / name / "train.tsv", "dev": path, "test": tasks / name / "test.tsv", "shots": SHOTS}


def recorded(name: str) -> dict[str, object]:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text())["runs"] if path.exists() else {}


def record(name: str, run: str, result: dict[str, object]) -> None:
    """Add one run to a file of results, which other processes may be adding to."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        save(name, {"runs": dict(sorted((recorded(name) | {run: result}).items()))}, quiet=True)
    print(name, run, result, flush=True)

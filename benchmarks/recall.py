"""Recall of a bank's default search against brute force over its encoder's float32 vectors.

    python -m benchmarks.recall BANK TASKS --name static [--reference MODEL] [--work WORK]

The queries are those of benchmarks.search_workload. With --work, they are read from there instead of being made.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.measure import save
from benchmarks.search_peers import recall
from benchmarks.search_workload import TASKS, Workload, prepare
from sentbank import api

SENTENCE_KS = (10, 100, 1000)
MEAN_KS = (20_000, 100_000)


def score(table: pa.Table, truth: np.ndarray, tasks: np.ndarray) -> dict:
    found = table["id"].to_numpy().reshape(truth.shape)
    return {
        "recall": round(recall(truth, found), 4),
        "by_task": {task: round(recall(truth[tasks == task], found[tasks == task]), 4) for task in TASKS},
        "queries": len(truth),
    }


def measure_recall(bank: str, tasks: Path, reference: str | None = None, work: Path | None = None) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        if work is None:
            prepare(bank, tasks, work := Path(scratch), reference)
        load = Workload.load(work)
    about = api.info(bank)
    with api.open_bank(bank) as searcher:
        by_text, by_mean = (
            partial(searcher.search, load.texts),
            partial(searcher.search_vectors, load.means, means=True),
        )
        return {
            "sentences": about.sentences,
            "estimated_by_the_build": about.index.recall,
            "sentence_queries": {k: score(by_text(k), load.text_truth[:, :k], load.text_tasks) for k in SENTENCE_KS},
            "label_averages": {
                k: score(by_mean(k), load.mean_truth[:, :k], load.mean_tasks) for k in MEAN_KS if k < about.sentences
            },
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bank")
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--name", required=True, help="the result is saved as recall-NAME.json")
    parser.add_argument("--reference")
    parser.add_argument("--work", type=Path)
    args = parser.parse_args()
    save(f"recall-{args.name}", measure_recall(args.bank, args.tasks, args.reference, args.work))


if __name__ == "__main__":
    main()

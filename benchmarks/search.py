"""Search beside Lance and plain FAISS on the same vectors, with text returned and recall of at least 0.90 on all sides.

    python -m benchmarks.search BANK WORK --lance PYTHON

WORK comes from benchmarks.search_workload; PYTHON has pylance. The peers' indexes and settings, and a copy of BANK in
eight shards, are made in WORK once. The peers are tuned on the very queries that they are timed on.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import save
from benchmarks.search_faiss import FaissPeer
from benchmarks.search_peers import recall
from benchmarks.search_workload import Workload
from sentbank import api
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store
from sentbank.index.generation import Generation


def fastest(search: Callable[[], pa.Table], truth: np.ndarray, runs: int = 3) -> dict:
    """The best of a few runs, after one that loads the shards."""
    found, seconds = search(), []
    for _ in range(runs):
        start = time.perf_counter()
        search()
        seconds.append(time.perf_counter() - start)
    return {
        "queries_a_second": round(len(truth) / min(seconds), 1),
        "recall": round(recall(truth, found["id"].to_numpy().reshape(truth.shape)), 4),
    }


def once(file: Path, make: Callable[[], dict]) -> dict:
    if not file.exists():
        file.write_text(json.dumps(make()))
    return json.loads(file.read_text())


def lance(python: str, work: Path, queries: str, truth: np.ndarray) -> dict:
    def run(command: str, *arguments: object) -> dict:
        words = [python, "-m", "benchmarks.lance_peer", command, work / "lance", *arguments]
        return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])

    built = once(work / "lance-build.json", partial(run, "build", work / "vectors.npy", work / "sentences.parquet"))
    np.save(truth_file := work / f"lance-truth-{queries}.npy", truth)
    files = work / f"{queries}.npy", truth_file
    tuned = once(work / f"lance-{queries}.json", partial(run, "tune", *files))
    return run("search", *files, json.dumps(tuned["settings"])) | {"index": built}


def plain_faiss(bank: str, work: Path, queries: np.ndarray, truth: np.ndarray) -> dict:
    layout = Generation.of(open_manifest(Store(bank))).space.layout
    vectors, sentences = np.load(work / "vectors.npy"), pq.read_table(work / "sentences.parquet")
    peer = FaissPeer(work / "ivfpq.faiss", vectors, sentences, layout.lists, layout.scan_bytes)
    settings = once(work / "faiss.json", partial(peer.tune, queries, truth))["settings"]
    return max((peer.search(queries, truth, settings) for _ in range(2)), key=lambda run: run["queries_a_second"])


def variant(bank: str, copy: Path, **options: float) -> Path:
    if not copy.exists():
        shutil.copytree(bank, copy, copy_function=os.link)
    api.index(copy, **options)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bank")
    parser.add_argument("work", type=Path)
    parser.add_argument("--lance", required=True)
    args = parser.parse_args()
    bank, work, load = args.bank, args.work, Workload.load(args.work)
    queries, truth = load.text_vectors, load.text_truth[:, :10]
    small = {"lance": lance(args.lance, work, "text_vectors", truth), "faiss": plain_faiss(bank, work, queries, truth)}
    large = {"lance": lance(args.lance, work, "means", load.mean_truth)}
    with api.open_bank(bank) as searcher:
        small["sentbank"] = fastest(partial(searcher.search_vectors, queries, 10), truth)
        small["sentbank, from text"] = fastest(partial(searcher.search, load.texts, 10), truth)
        small["sentbank, exact"] = fastest(
            partial(searcher.search_vectors, queries[::10], 10, exact=True), truth[::10], 1
        )
        by_means = partial(searcher.search_vectors, load.means, load.mean_truth.shape[1], means=True)
        large["sentbank"] = fastest(by_means, load.mean_truth)
    # The default keeps a margin for the hardest task. Without it, recall is about the peers'.
    with api.open_bank(variant(bank, work / "lower-recall", recall=0.85)) as searcher:
        small["sentbank, --recall 0.85"] = fastest(partial(searcher.search_vectors, queries, 10), truth)
    eight = variant(bank, work / "eight-shards", shards=8)
    for name, workers in (("8 shards", None), ("8 shards through Ray", os.cpu_count())):
        with api.open_bank(eight, workers=workers) as searcher:
            small[f"sentbank, {name}"] = fastest(partial(searcher.search_vectors, queries, 10), truth)
    save("search", {"sentences": api.info(bank).sentences, "k=10": small, "label averages, k=100,000": large})


if __name__ == "__main__":
    main()

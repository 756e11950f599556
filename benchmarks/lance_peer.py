"""Lance, for comparison. It runs in an environment of its own (`pip install pylance numpy`) and imports no sentbank.

    PYTHON -m benchmarks.lance_peer build DATASET VECTORS.npy SENTENCES.parquet [--type IVF_RQ] [--lists 1024]
    PYTHON -m benchmarks.lance_peer tune DATASET QUERIES.npy TRUTH.npy
    PYTHON -m benchmarks.lance_peer search DATASET QUERIES.npy TRUTH.npy SETTINGS

SENTENCES has `id` and `text`, row for row with VECTORS. TRUTH has each query's true k best ids. `tune` prints the
fastest SETTINGS that reach a recall of 0.90 on those very queries. Each command ends with a line of JSON.
"""

import argparse
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.search_peers import TARGET, fewest_probes, recall

_INDEX_CACHE_BYTES = 8 << 30
# Ways to score what the probes find. Only IVF_RQ has finer codes of its own to refine from.
_SCORINGS = {
    "IVF_PQ": [{"refine_factor": factor} for factor in (2, 10, 30)],
    "IVF_RQ": [{}, {"approx_mode": "fast", "refine_factor": 5}, {"quantized_refine_factor": 5}],
}


def build(dataset: str, vectors_file: Path, sentences_file: Path, kind: str, lists: int) -> dict:
    vectors, sentences = np.load(vectors_file, mmap_mode="r"), pq.read_table(sentences_file, columns=["id", "text"])
    dimensions = vectors.shape[1]
    table = sentences.append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), dimensions))
    start = time.perf_counter()
    written = lance.write_dataset(table, dataset, mode="overwrite")
    indexing = time.perf_counter()
    options = {"num_sub_vectors": dimensions // 8} if kind == "IVF_PQ" else {}
    written.create_index("vector", kind, metric="cosine", num_partitions=lists, **options)
    return {
        "version": lance.__version__,
        "type": kind,
        "vectors": len(vectors),
        "write_seconds": round(indexing - start, 1),
        "index_seconds": round(time.perf_counter() - indexing, 1),
        "stored_mb": round(sum(file.stat().st_size for file in Path(dataset).rglob("*") if file.is_file()) / 1e6),
    }


def open_warm(dataset: str) -> tuple[lance.LanceDataset, dict]:
    """The dataset with its whole index in memory, and the index's statistics."""
    opened = lance.dataset(dataset, index_cache_size_bytes=_INDEX_CACHE_BYTES)
    opened.prewarm_index("vector_idx")
    return opened, opened.stats.index_stats("vector_idx")


def search(dataset: lance.LanceDataset, queries: np.ndarray, truth: np.ndarray, settings: dict) -> dict:
    """Batches of `settings["batch"]` queries, on enough threads to keep every core busy, with their text."""
    k, options = truth.shape[1], {name: value for name, value in settings.items() if name != "batch"}

    def find(batch: np.ndarray) -> list[np.ndarray]:
        nearest = {"column": "vector", "q": batch if len(batch) > 1 else batch[0], "k": k, **options}
        table = dataset.to_table(columns=["id", "text", "_distance"], nearest=nearest)
        owners = table["query_index"].to_numpy() if len(batch) > 1 else np.zeros(len(table))
        return [table["id"].to_numpy()[owners == owner] for owner in range(len(batch))]

    batches = [queries[at : at + settings["batch"]] for at in range(0, len(queries), settings["batch"])]
    start, cpu = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
        found = [ids for batch in pool.map(find, batches) for ids in batch]
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    return {
        "queries_a_second": round(len(queries) / seconds, 3),
        "cpu_seconds": round(cpu, 3),
        "recall": round(recall(truth, found), 4),
        "settings": settings,
    }


def tune(dataset: str, queries: np.ndarray, truth: np.ndarray) -> dict:
    """The way to search is chosen on a fifth of the queries, and its budget then on all of them."""
    opened, about = open_warm(dataset)
    lists, is_small_k = about["indices"][0]["num_partitions"], truth.shape[1] <= 1000

    def run(step: int, settings: dict, budget: str, probes: int) -> dict:
        # Beside a fixed number of probes, Lance has an effort that it adapts to each query.
        settings = settings | {budget: probes if budget == "nprobes" else probes / lists}
        trial = search(opened, queries[::step], truth[::step], settings) | {"probes": probes}
        print(trial, file=sys.stderr, flush=True)
        return trial

    scorings = _SCORINGS[about["index_type"]][: None if is_small_k else 1]
    batch, budgets = (64, ("nprobes", "search_effort")) if is_small_k else (4, ("nprobes",))
    ways = [({"batch": batch, **scoring}, budget) for scoring in scorings for budget in budgets]
    trials = [(fewest_probes(partial(run, 5, *way), lists), way) for way in ways]
    best, (settings, budget) = min((pair for pair in trials if pair[0]), key=lambda pair: pair[0]["cpu_seconds"])
    probes = best["probes"]
    while (best := run(1, settings, budget, probes))["recall"] < TARGET and probes < lists:
        probes = min(lists, round(probes * 1.1))
    # Batches are several times faster than single queries, so what is left to choose is how few to make.
    sizes = {-(-len(queries) // (count * os.cpu_count())) for count in (1, 2)} | {len(queries)}
    trials = [best, *(run(1, settings | {"batch": size}, budget, probes) for size in sizes)]
    return max(trials, key=lambda trial: trial["queries_a_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["build", "tune", "search"])
    parser.add_argument("dataset")
    parser.add_argument("files", nargs=2, type=Path)
    parser.add_argument("settings", nargs="?", type=json.loads)
    parser.add_argument("--type", choices=_SCORINGS, default="IVF_RQ")
    parser.add_argument("--lists", type=int, default=1024)
    args = parser.parse_args()
    if args.command == "build":
        result = build(args.dataset, *args.files, args.type, args.lists)
    elif args.command == "tune":
        result = tune(args.dataset, *map(np.load, args.files))
    else:
        opened, (queries, truth) = open_warm(args.dataset)[0], map(np.load, args.files)
        result = search(opened, queries, truth, args.settings)
        if result["cpu_seconds"] < 20:
            result = max(result, search(opened, queries, truth, args.settings), key=lambda run: run["queries_a_second"])
    print(json.dumps(result))


if __name__ == "__main__":
    main()

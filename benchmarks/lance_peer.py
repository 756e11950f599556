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

from benchmarks.search_peers import fewest_probes, recall

_INDEX_CACHE_BYTES = 8 << 30
# Ways to score what the probes find. Only IVF_RQ has finer codes of its own to refine from.
_SCORINGS = {
    "IVF_PQ": [{"refine_factor": factor} for factor in (2, 3, 10, 20)],
    "IVF_RQ": [{}, {"approx_mode": "fast", "refine_factor": 5}, *({"quantized_refine_factor": n} for n in (2, 5))],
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
    opened, about = open_warm(dataset)
    lists, run = about["indices"][0]["num_partitions"], partial(search, opened, queries, truth)
    trials = []
    for scoring in _SCORINGS[about["index_type"]]:
        # Beside a fixed number of probes, Lance has a budget that it adapts to each query.
        for budget in (lambda probes: {"nprobes": probes}, lambda probes: {"search_effort": probes / lists}):
            trial = fewest_probes(lambda probes, b=budget, s=scoring: run({"batch": 64, **s, **b(probes)}), lists)
            trials += [trial] if trial else []
            print(trial, file=sys.stderr)
    best = min(trials, key=lambda trial: trial["cpu_seconds"])
    batched = [run(best["settings"] | {"batch": size}) for size in (1, 8, 512)]
    return min([best, *batched], key=lambda trial: trial["cpu_seconds"])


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
        run = partial(search, open_warm(args.dataset)[0], *map(np.load, args.files), args.settings)
        result = max(run(), run(), key=lambda trial: trial["queries_a_second"])
    print(json.dumps(result))


if __name__ == "__main__":
    main()

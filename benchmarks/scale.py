"""Building and searching banks of millions of sentences with the static encoder, through `sentbank run`.

    python -m benchmarks.scale CORPUS TASKS WORK MILLIONS...

Each sentence is the first half of one of the corpus's and the second half of another. Recall is against a scan of every
sentence's float32 vector. Each bank is removed once it is measured, and recorded sizes are not run again.
"""

import math
import multiprocessing
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.ingest_measure import measure
from benchmarks.ingest_scale import FILE_SENTENCES, spliced_inputs
from benchmarks.measure import record, recorded
from benchmarks.search_peers import recall
from benchmarks.search_workload import task_queries
from sentbank import api
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import read_part
from sentbank.bank.store import Store
from sentbank.index.encoders.load import bank_encoder
from sentbank.index.generation import Generation
from sentbank.retrieve.copies import Originals

# The source, the bank, and the scratch files of the shards that are being written.
_DISK_BYTES_A_SENTENCE = 620
# Some splices come out the same.
_SPLICED_A_SENTENCE = 1.01
_SMALL_K, _LARGE_K = 10, 100_000
_BATCH = 32_768


class Best:
    """One query's k best so far."""

    def __init__(self, k: int) -> None:
        self.k, self.floor, self.ids, self.scores = k, -np.inf, np.zeros(0, np.int64), np.zeros(0, np.float32)

    def add(self, ids: np.ndarray, scores: np.ndarray) -> "Best":
        if len(rows := np.flatnonzero(scores > self.floor)):
            self.ids, self.scores = np.append(self.ids, ids[rows]), np.append(self.scores, scores[rows])
        return self.cut() if len(self.ids) > 2 * self.k else self

    def cut(self) -> "Best":
        rows = np.argsort(-self.scores)[: self.k]
        self.ids, self.scores, self.floor = self.ids[rows], self.scores[rows], self.scores[rows[-1]]
        return self


def scan_share(bank: Path, queries: np.ndarray, ks: list[int], share: int) -> list[Best]:
    store, best = Store(bank), list(map(Best, ks))
    manifest = open_manifest(store)
    encoder = bank_encoder(store, Generation.of(manifest).space.encoder, gpu=False)
    with threadpool_limits(1):
        for part in manifest.parts[share :: os.cpu_count()]:
            for batch in read_part(store, part, ["id", "text"]).combine_chunks().to_batches(_BATCH):
                ids = batch["id"].to_numpy()
                for each, scores in zip(best, queries @ encoder.encode(batch["text"]).T, strict=True):
                    each.add(ids, scores)
    return best


def exact_scan(bank: Path, queries: np.ndarray, ks: list[int]) -> list[Best]:
    with multiprocessing.get_context("spawn").Pool() as pool:
        best, *others = pool.map(partial(scan_share, bank, queries, ks), range(os.cpu_count()))
    for other in others:
        best = [ours.add(theirs.ids, theirs.scores) for ours, theirs in zip(best, other, strict=True)]
    return [each.cut() for each in best]


def search(bank: Path, tasks: Path) -> dict:
    started = time.perf_counter()
    with api.open_bank(bank) as searcher:
        searcher.search("a gripping thriller")
        results = {"first_query_seconds": round(time.perf_counter() - started, 1)}
        texts, _, means, _ = task_queries(searcher.encoder, tasks, pa.array([], pa.large_string()))
        sentences = searcher.encoder.encode(texts, as_query=True)[::4]
        groups = {
            "sentences, k=10": (sentences, _SMALL_K),
            "sentences, k=100,000": (sentences[::25], _LARGE_K),
            "label averages, k=100,000": (means, _LARGE_K),
        }
        ks = [k for queries, k in groups.values() for _ in queries]
        best = iter(exact_scan(bank, np.concatenate([queries for queries, _ in groups.values()]), ks))
        for name, (queries, k) in groups.items():
            truth, started = [next(best) for _ in queries], time.perf_counter()
            found = searcher.search_vectors(queries, k, means=queries is means)
            results[name] = {
                "queries_a_second": round(len(queries) / (time.perf_counter() - started), 1),
                "recall": round(recall([each.ids for each in truth], found["id"].to_numpy().reshape(-1, k)), 3),
                "first_and_last_cosine": [round(float(np.mean([b.scores[at] for b in truth])), 3) for at in (0, -1)],
            }
            if k == _SMALL_K:
                copies = Originals(found["text"], found["query"].to_numpy()).repeats()
                results[name]["share_that_closely_copy_a_better_one"] = round(float(copies.mean()), 3)
    return results


def build(corpus: Path, work: Path, millions: int) -> dict:
    work.mkdir(parents=True, exist_ok=True)
    for unfinished in ("built", "cache"):
        shutil.rmtree(work / unfinished, ignore_errors=True)
    if (free := shutil.disk_usage(work).free) < millions * 1e6 * _DISK_BYTES_A_SENTENCE:
        raise SystemExit(f"The disk has room for {free // _DISK_BYTES_A_SENTENCE:,} sentences.")
    [source] = spliced_inputs(corpus, (math.ceil(millions * 1e6 * _SPLICED_A_SENTENCE / FILE_SENTENCES),), work)
    (work / "recipe.yaml").write_text(f"{{bank: built, ingest: {{sources: '{source}'}}, index: {{encoder: static}}}}")
    os.environ["SENTBANK_CACHE"] = str(work / "cache")
    built = measure(sys.executable, "-m", "sentbank", "run", work / "recipe.yaml", "--json")
    index = api.info(work / "built").index
    return {
        **{key: built[key] for key in ("sentences", "seconds", "peak_mb", "total_mb")},
        "steps": {
            f"{stage['stage']}: {step['name']}": {key: round(step[key], 1) for key in ("seconds", "busy")}
            for stage in built["usage"]
            for step in stage["steps"]
        },
        "stored_bytes": sum(Store(work / "built").sizes("").values()),
        "index": index.model_dump(include={"factory", "shards", "memory_bytes", "recall"}),
    }


if __name__ == "__main__":
    corpus, tasks, work = (Path(argument).absolute() for argument in sys.argv[1:4])
    for millions in sys.argv[4:]:
        if (size := f"{millions}M") not in recorded("scale"):
            record("scale", size, build(corpus, work / millions, int(millions)))
        if "search" not in (built := recorded("scale")[size]):
            record("scale", size, {**built, "search": search(work / millions / "built", tasks)})
            shutil.rmtree(work / millions)

"""Plain FAISS, for comparison: IVF-PQ with sentbank's lists and code size, refined from float32 vectors in memory."""

import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa

from benchmarks.search_peers import TARGET, fewest_probes, recall

_TRAINING_VECTORS = 65_536


def trained(vectors: np.ndarray, lists: int, code_bytes: int) -> faiss.Index:
    index = faiss.index_factory(vectors.shape[1], f"IVF{lists},PQ{code_bytes}np", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[np.sort(np.random.default_rng(0).permutation(len(vectors))[:_TRAINING_VECTORS])])
    return index


class FaissPeer:
    def __init__(self, file: Path, vectors: np.ndarray, sentences: pa.Table, lists: int, code_bytes: int) -> None:
        if not file.exists():
            index = trained(vectors, lists, code_bytes)
            index.add(vectors)
            faiss.write_index(index, str(file))
        self._base, self._sentences = faiss.read_index(str(file)), sentences.select(["id", "text"]).combine_chunks()
        self._index = faiss.IndexRefineFlat(self._base, faiss.swig_ptr(vectors))

    def search(self, queries: np.ndarray, truth: np.ndarray, settings: dict) -> dict:
        self._base.nprobe, self._index.k_factor = settings["nprobe"], settings["k_factor"]
        start, cpu = time.perf_counter(), time.process_time()
        found = self._sentences.take(self._index.search(queries, truth.shape[1])[1].ravel().clip(min=0))
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        return {
            "queries_a_second": round(len(queries) / seconds, 1),
            "cpu_seconds": round(cpu, 3),
            "recall": round(recall(truth, found["id"].to_numpy().reshape(truth.shape)), 4),
            "settings": settings,
        }

    def tune(self, queries: np.ndarray, truth: np.ndarray) -> dict:
        """The refinement is chosen on a fifth of the queries, and the probes then on all of them."""

        def run(step: int, k_factor: int, nprobe: int) -> dict:
            return self.search(queries[::step], truth[::step], {"nprobe": nprobe, "k_factor": k_factor})

        trials = [fewest_probes(partial(run, 5, k_factor), self._base.nlist) for k_factor in (30, 100)]
        settings = min(filter(None, trials), key=lambda trial: trial["cpu_seconds"])["settings"]
        while (best := run(1, **settings))["recall"] < TARGET and settings["nprobe"] < self._base.nlist:
            settings["nprobe"] = round(settings["nprobe"] * 1.1)
        return best

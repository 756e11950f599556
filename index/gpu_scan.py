"""Scanning a shard with FAISS on a GPU, wherever that gives what the CPU would.

The GPU has no fast-scan index. But a byte that holds two 4-bit codes is also one 8-bit code, into the 256 pairs of
their centroids, so the same bytes go into the plain IVF-PQ index that it does have.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sentbank.bank.progress import notice
from sentbank.index.codebook import Codebook
from sentbank.index.faiss_gpus import GPU_LOCK, faiss_gpus, to_gpu
from sentbank.index.ivfpq import add_codes, empty_ivfpq
from sentbank.index.probes import Probes

# FAISS's limit on both results and probes.
_MOST = 2048
# Fewer queries than this do not repay copying the shard to the card.
_LEAST_QUERIES = 32
_CHECKED_RESULTS = 32
_CHECKED_LISTS = 8
# The CPU rounds its tables to eight bits, so the two agree only this closely.
_TOLERANCE = 0.02

Found = tuple[np.ndarray, np.ndarray]


class GpuScan:
    """`codes` gives the list and the scan code of every row. `number` spreads shards over the cards."""

    def __init__(
        self,
        codebook: Codebook,
        number: int,
        codes: Callable[[], tuple[np.ndarray, np.ndarray]],
        on_cpu: Callable[[Probes, int], Found],
    ) -> None:
        self._codebook, self._number, self._codes, self._on_cpu = codebook, number, codes, on_cpu
        self._index: Any = None
        self._has_failed = False

    def search(self, probes: Probes, count: int) -> Found | None:
        """None if the CPU must do it."""
        queries, lists = probes.lists.shape
        if self._has_failed or queries < _LEAST_QUERIES or max(count, lists) > _MOST or not faiss_gpus():
            return None
        with GPU_LOCK:
            try:
                if self._index is None:
                    self._index = to_gpu(_with_byte_codes(self._codebook, *self._codes()), self._number % faiss_gpus())
                    self._check(probes)
                return self._search(probes, count)
            except RuntimeError as error:
                self._index, self._has_failed = None, True
                notice(f"A shard is searched on the CPU, because FAISS failed on the GPU: {str(error)[-200:]}")
                return None

    def _search(self, probes: Probes, count: int) -> Found:
        self._index.nprobe = probes.lists.shape[1]
        scores, rows = self._index.search_preassigned(probes.queries, count, probes.lists, probes.list_scores)
        scores[rows < 0] = -np.inf
        return scores, rows

    def _check(self, probes: Probes) -> None:
        """The GPU's best rows must be among the CPU's, with the same scores, and as good as its best."""
        few = np.s_[:_LEAST_QUERIES, :_CHECKED_LISTS]
        probes = Probes(probes.queries[:_LEAST_QUERIES], probes.lists[few], probes.list_scores[few])
        scores, rows = self._search(probes, _CHECKED_RESULTS)
        cpu_scores, cpu_rows = self._on_cpu(probes, _MOST)
        queries, places, cpu_places = np.nonzero((rows[:, :, None] == cpu_rows[:, None]) & (rows[:, :, None] >= 0))
        if not (
            len(queries) >= 0.95 * np.count_nonzero(rows >= 0)
            and np.allclose(scores[queries, places], cpu_scores[queries, cpu_places], rtol=0, atol=_TOLERANCE)
            and np.allclose(scores, cpu_scores[:, :_CHECKED_RESULTS], rtol=0, atol=_TOLERANCE)
        ):
            raise RuntimeError("its results differ from the CPU's.")


def _with_byte_codes(codebook: Codebook, lists: np.ndarray, codes: np.ndarray) -> Any:
    centroids = codebook.subcentroids
    if codebook.layout.bits == 4:
        byte = np.arange(256)
        centroids = np.concatenate([centroids[0::2, byte & 15], centroids[1::2, byte >> 4]], axis=2)
    index = empty_ivfpq(codebook.centroids, centroids)
    add_codes(index, lists, codes, np.arange(len(codes)))
    return index

"""Which lists each query scans."""

from dataclasses import dataclass

import numpy as np

from sentbank.index.codebook import Codebook

_NEAREST_FEW = 16
_MOST_PER_USUAL = 4


@dataclass(frozen=True)
class Probes:
    """Rotated queries, and for each the lists to scan and their centroids' scores. A list of -1 is none."""

    queries: np.ndarray
    lists: np.ndarray
    list_scores: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Probes":
        return Probes(self.queries[chosen], self.lists[chosen], self.list_scores[chosen])


def choose_probes(codebook: Codebook, queries: np.ndarray, count: int, reach: float | None = None) -> Probes:
    """The `count` best lists of each rotated query or, with a `reach`, those whose shortfall is within it."""
    if reach is None:
        return Probes(queries, *codebook.nearest_lists(queries, count))
    scores = queries @ codebook.centroids.T
    short = shortfalls(codebook, scores)
    width = int(np.clip((short <= reach).sum(axis=1).max(), 1, _MOST_PER_USUAL * count))
    lists = np.argpartition(short, width - 1, axis=1)[:, :width]
    scanned = np.take_along_axis(short, lists, axis=1) <= reach
    scores = np.take_along_axis(scores, lists, axis=1)
    # FAISS rounds by the range of a query's list scores, which the filling must not widen.
    filling = np.where(scanned, scores, -1).max(axis=1, keepdims=True)
    return Probes(queries, np.where(scanned, lists, -1), np.where(scanned, scores, filling))


def shortfalls(codebook: Codebook, list_scores: np.ndarray) -> np.ndarray:
    """How far each list's cosine with a query lies below those of its nearest few.

    A query that is close to a few centroids has its neighbours there, and one that is close to none must look further.
    Cosines, because a broad list has a short centroid, and its best sentences score far above that.
    """
    cosines = list_scores / np.sqrt(np.vecdot(codebook.centroids, codebook.centroids)).clip(min=1e-6)
    few = min(_NEAREST_FEW, codebook.lists)
    return np.asarray(np.partition(cosines, -few, axis=1)[:, -few:].mean(axis=1, keepdims=True) - cosines)

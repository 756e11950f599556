"""What the shards have found for a batch of queries, before any text is fetched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Hits:
    """In the order of their shards, and within a shard of their queries. Choosing some of them keeps that order."""

    query: np.ndarray
    shard: np.ndarray
    row: np.ndarray
    score: np.ndarray

    @classmethod
    def of(cls, shard: int, queries: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> "Hits":
        return cls(queries.astype(np.int32), np.full(len(rows), shard, np.int16), rows, scores)

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> "Hits":
        """The parts must already be in order."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: np.ndarray) -> "Hits":
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Hits(*(column.take(places) for column in vars(self).values()))

    def counts(self, queries: int) -> np.ndarray:
        return np.bincount(self.query, minlength=queries)

    def by_shard(self) -> dict[int, slice]:
        ends = np.searchsorted(self.shard, np.arange(self.shard.max(initial=-1) + 2, dtype=np.int16)).tolist()
        return {number: slice(*ends[number : number + 2]) for number in np.flatnonzero(np.diff(ends)).tolist()}

    def kth_scores(self, k: int, queries: int) -> np.ndarray:
        """Each query's k-th best score, or -inf if it has fewer hits."""
        keys, counts = np.sort(_keys(self.query, self.score)), self.counts(queries)
        scores = np.full(queries, -np.inf, np.float32)
        places = (np.cumsum(counts) - counts + k - 1)[counts >= k]
        scores[counts >= k] = _flipped(keys[places].astype(np.uint32)).view(np.float32)
        return scores

    def replacing(self, queries: np.ndarray, better: "Hits") -> "Hits":
        """With `better` as the hits of these queries, which it numbers from 0."""
        better = replace(better, query=queries.astype(np.int32)[better.query])
        both = Hits.joined([self[~np.isin(self.query, queries)], better])
        return both[np.lexsort((both.query, both.shard))]


def best_first(queries: np.ndarray, scores: np.ndarray, ids: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each query's k best, by query, then score, then id; and their ranks, from 1."""
    keys = _keys(queries, scores)
    order = np.argsort(keys)
    keys = keys[order]
    # Sorting on one number is many times quicker than on three, and leaves only ties to put right.
    same = keys[1:] == keys[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    order[tied] = order[tied][np.lexsort((ids[order[tied]], keys[tied]))]
    places = ranks((keys >> np.uint64(32)).astype(np.int64))
    return order[places <= k], places[places <= k]


def ranks(queries: np.ndarray) -> np.ndarray:
    """Each row's place among its query's, from 1. `queries` is sorted."""
    counts = np.bincount(queries)
    return np.arange(1, len(queries) + 1) - np.repeat(np.cumsum(counts) - counts, counts)


def _keys(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Integers that ascend with the query, and within a query as the score descends."""
    return np.asarray(queries.astype(np.uint64) << np.uint64(32) | _flipped(scores.view(np.uint32)))


def _flipped(bits: np.ndarray) -> np.ndarray:
    """From a float's bits to a number in the opposite order, and back."""
    return np.asarray(bits ^ ((bits >> np.uint32(31)) - np.uint32(1)) >> np.uint32(1))

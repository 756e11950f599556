"""Nearest neighbours across shards: scan, merge, refine, merge again, and only then fetch text.

Each step asks a shard only about what survived the merge before it, so traffic grows with k, whatever the shards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.index.codebook import load_codebook
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.load import bank_encoder
from sentbank.index.generation import Plan, ShardFiles, Space
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Probes, Shard
from sentbank.retrieve.shards import Shards

NEIGHBOURS = pa.schema(
    [
        ("query", pa.int64()),
        ("rank", pa.int64()),
        ("id", pa.int64()),
        ("score", pa.float32()),
        ("text", pa.large_string()),
        ("source", pa.large_string()),
    ]
)
_HIT = np.dtype([("query", "<i8"), ("shard", "<i8"), ("row", "<i8"), ("score", "<f4")], align=True)
_LEAST_QUOTA = 256
# A refined score within this many standard errors of the k-th could be on either side of it.
_DOUBT = 4


@dataclass
class Neighbours:
    """Searches one set of shards."""

    store: Store
    space: Space
    files: Sequence[ShardFiles]
    shards: Shards
    restriction: Restriction

    @cached_property
    def encoder(self) -> Encoder:
        if not self.space.encoder:
            raise SentbankError(
                f"The bank at {self.store.url} was indexed from vectors and has no encoder for text. Search by vector."
            )
        return bank_encoder(self.store, self.space.encoder, gpu=True)

    @cached_property
    def restrictions(self) -> list[Restriction]:
        """Each shard is told only of its own deletions."""
        return [replace(self.restriction, deleted=files.among(self.restriction.deleted)) for files in self.files]

    @cached_property
    def matching(self) -> float:
        """How many sentences are allowed. With languages, this is an estimate."""
        if self.restriction == Restriction():
            return self.rows
        return sum(self.shards.call(Shard.count, dict(enumerate(zip(self.restrictions)))).values())

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.files)

    def find(self, vectors: np.ndarray, k: int, plan: Plan) -> pa.Table:
        """NEIGHBOURS: for each unit vector its k best, or every live sentence if there are fewer, best first."""
        if not (len(vectors) and self.files):
            return NEIGHBOURS.empty_table()
        codebook = load_codebook(self.store, self.space.codebook)
        queries = vectors @ codebook.rotation
        candidates = min(plan.candidates, self.rows)
        hits = self._scan(Probes(queries, *codebook.nearest_lists(queries, plan.probes)), candidates)
        short = np.flatnonzero(np.bincount(hits["query"], minlength=len(queries)) < min(k, candidates))
        if len(short) and plan.probes < codebook.lists:
            more = self._scan(
                Probes(queries[short], *codebook.nearest_lists(queries[short], codebook.lists)), candidates
            )
            more["query"] = short[more["query"]]
            hits = np.concatenate([hits[~np.isin(hits["query"], short)], more])
        if not len(hits):
            return NEIGHBOURS.empty_table()

        self._refine(hits, queries)
        hits = hits.take(np.argsort(hits["query"] * 16.0 - hits["score"].clip(-4, 4)))
        ranks = _ranks(hits["query"])
        cut = np.full(len(queries), -np.inf, np.float32)
        cut[hits["query"][ranks == k - 1]] = hits["score"][ranks == k - 1]
        doubt = _DOUBT * float(codebook.noise) if plan.rescore else 0
        # Ties at the cut are kept until their ids are known, so that the answer does not depend on the sharding.
        hits = hits[hits["score"] >= cut[hits["query"]] - doubt]
        sentences, places = self._fetch(hits)
        scores = hits["score"].copy()
        if plan.rescore:
            doubtful = np.flatnonzero(scores <= cut[hits["query"]] + doubt)
            exact = self.encoder.encode(sentences["text"].take(places[doubtful]))
            scores[doubtful] = np.einsum("nd,nd->n", exact, vectors[hits["query"][doubtful]])

        order = np.lexsort((sentences["id"].to_numpy()[places], -scores, hits["query"]))
        ranks = _ranks(hits["query"])
        order, ranks = order[ranks < k], ranks[ranks < k]
        found = sentences.take(places[order])
        columns = [
            hits["query"][order],
            ranks + 1,
            found["id"],
            scores[order].clip(-1, 1),
            found["text"],
            found["source"],
        ]
        return pa.table(columns, NEIGHBOURS)

    def _scan(self, probes: Probes, count: int) -> np.ndarray:
        """Each query's best `count` hits by rough score, over all shards."""
        deleted = self.restrictions
        quota = min(count, max(_LEAST_QUOTA, 2 * count // len(self.files)))
        asked = {number: (probes, min(quota, files.rows), deleted[number]) for number, files in enumerate(self.files)}
        answers = self.shards.call(Shard.scan, asked)
        while True:
            scores = np.hstack([shard_scores for shard_scores, _ in answers.values()])
            cut = np.full(len(scores), -np.inf)
            if scores.shape[1] >= count:
                cut = np.partition(scores, -count, axis=1)[:, -count]
            # A topic can crowd into one shard. If a shard's last hit still makes the cut, it may have more that do.
            hungry = {
                number: queries
                for number, (shard_scores, rows) in answers.items()
                if rows.shape[1] < min(count, self.files[number].rows)
                and len(queries := np.flatnonzero((rows[:, -1] >= 0) & (shard_scores[:, -1] >= cut)))
            }
            if not hungry:
                break
            asked = {
                number: (
                    probes[queries],
                    min(4 * answers[number][1].shape[1], count, self.files[number].rows),
                    deleted[number],
                )
                for number, queries in hungry.items()
            }
            for number, longer in self.shards.call(Shard.scan, asked).items():
                answers[number] = _replace_queries(answers[number], hungry[number], longer)
        return np.concatenate([_hits(number, scores, rows, cut) for number, (scores, rows) in answers.items()])

    def _refine(self, hits: np.ndarray, queries: np.ndarray) -> None:
        groups = _by_shard(hits)
        asked = {
            number: (queries, hits["query"][places], hits["row"][places], hits["score"][places])
            for number, places in groups.items()
        }
        for number, scores in self.shards.call(Shard.refine, asked).items():
            hits["score"][groups[number]] = scores

    def _fetch(self, hits: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        """The hits' sentences, and where each hit's is in that table."""
        groups = _by_shard(hits)
        tables = self.shards.call(Shard.fetch, {number: (hits["row"][places],) for number, places in groups.items()})
        places = np.empty(len(hits), np.int64)
        places[np.concatenate(list(groups.values()))] = np.arange(len(hits))
        return pa.concat_tables(tables[number] for number in groups), places


def _hits(shard: int, scores: np.ndarray, rows: np.ndarray, cut: np.ndarray) -> np.ndarray:
    chosen = (rows >= 0) & (scores >= cut[:, None])
    hits = np.empty(np.count_nonzero(chosen), _HIT)
    hits["query"], hits["shard"], hits["row"], hits["score"] = chosen.nonzero()[0], shard, rows[chosen], scores[chosen]
    return hits


def _replace_queries(
    answer: tuple[np.ndarray, np.ndarray], queries: np.ndarray, longer: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    padding = [(0, 0), (0, longer[0].shape[1] - answer[0].shape[1])]
    scores, rows = np.pad(answer[0], padding, constant_values=-np.inf), np.pad(answer[1], padding, constant_values=-1)
    scores[queries], rows[queries] = longer
    return scores, rows


def _by_shard(hits: np.ndarray) -> dict[int, np.ndarray]:
    numbers = hits["shard"].astype(np.int16)  # Sixteen bits get NumPy's radix sort.
    groups = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    return {number: places for number, places in enumerate(groups) if len(places)}


def _ranks(queries: np.ndarray) -> np.ndarray:
    """Each hit's place among its query's, from 0. `queries` is sorted."""
    counts = np.bincount(queries)
    return np.arange(len(queries)) - (np.cumsum(counts) - counts)[queries]

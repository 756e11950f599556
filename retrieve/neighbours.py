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
from sentbank.index.codebook import Codebook, load_codebook
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.load import bank_encoder
from sentbank.index.generation import ShardFiles, Space
from sentbank.index.plans import Plan
from sentbank.index.probes import choose_probes
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Shard
from sentbank.retrieve.hits import Hits, best_first
from sentbank.retrieve.reranking import cosines
from sentbank.retrieve.scanning import Scanner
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
# From this many candidates on, it is quicker to take all above a threshold than to keep the best in order.
_LEAST_FOR_THRESHOLD = 16_384
_NOISE_SAMPLE = 64
# A refined score within this many standard errors of the k-th may well be on its other side; beyond this many, never.
DOUBT = 2
_CERTAINTY = 8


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

    @cached_property
    def codebook(self) -> Codebook:
        return load_codebook(self.store, self.space.codebook)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.files)

    def encode_queries(self, texts: pa.Array) -> np.ndarray:
        return self.encoder.encode(texts, as_query=True)

    def find(
        self, vectors: np.ndarray, k: int, plan: Plan, *, exact: bool = False, min_score: float | None = None
    ) -> pa.Table:
        """NEIGHBOURS: for each unit vector its k best, or every allowed sentence if there are fewer, best first.

        With `exact`, candidates are added until no other could be among them, and all are encoded again if they can be.
        """
        if not (len(vectors) and self.files):
            return NEIGHBOURS.empty_table()
        queries = vectors @ self.codebook.rotation
        hits = self._exhaustive(queries, k, plan) if exact else self.refined(self.candidates(queries, k, plan), queries)
        rescore = bool(self.space.encoder) and (exact or plan.rescore)
        doubt = 0.0
        if rescore:
            doubt = self._exact_doubt(hits, vectors) if exact else DOUBT * float(self.codebook.noise)
        cut = hits.kth_scores(k, len(queries)).clip(min=-np.inf if min_score is None else min_score)[hits.query]
        # Ties at the cut are kept until their ids are known, so that the answer does not depend on the sharding.
        kept = hits.score >= cut - doubt
        hits, cut = hits[kept], cut[kept]
        if not len(hits):
            return NEIGHBOURS.empty_table()
        sentences, scores = self.fetch(hits), hits.score.clip(-1, 1)
        if rescore:
            doubtful = np.flatnonzero(exact | (scores <= cut + doubt))
            scores[doubtful] = self._cosines(vectors, hits.query[doubtful], sentences["text"].take(doubtful))
        order, ranks = best_first(hits.query, scores, sentences["id"].to_numpy(), k)
        if min_score is not None:
            order, ranks = order[scores[order] >= min_score], ranks[scores[order] >= min_score]
        found = sentences.take(order)
        columns = [hits.query[order], ranks, found["id"], scores[order], found["text"], found["source"]]
        return pa.table(columns, NEIGHBOURS)

    def candidates(self, queries: np.ndarray, k: int, plan: Plan) -> Hits:
        """For rotated queries, at least k hits each if so many are allowed, with rough scores."""
        scanner = Scanner(self.shards, [files.rows for files in self.files], self.restrictions)
        count, lists = min(max(k, plan.candidates), self.rows), self.codebook.lists
        probes = choose_probes(self.codebook, queries, plan.probes, plan.reach)
        sweeps = plan.probes >= lists and count >= _LEAST_FOR_THRESHOLD
        hits = scanner.above_threshold(probes, count) if sweeps else scanner.best(probes, count)
        short = np.flatnonzero(hits.counts(len(queries)) < min(k, self._most_matching))
        if len(short) and (sweeps or plan.probes < lists):
            return hits.replacing(short, scanner.best(choose_probes(self.codebook, queries[short], lists), count))
        return hits

    def refined(self, hits: Hits, queries: np.ndarray) -> Hits:
        asked = {
            number: (queries, hits.query[places], hits.row[places], hits.score[places])
            for number, places in hits.by_shard().items()
        }
        return replace(hits, score=np.concatenate([hits.score[:0], *self.shards.call(Shard.refine, asked).values()]))

    def fetch(self, hits: Hits) -> pa.Table:
        """Each hit's `id`, `text` and `source`."""
        asked = {number: (hits.row[places],) for number, places in hits.by_shard().items()}
        return pa.concat_tables(self.shards.call(Shard.fetch, asked).values())

    def errors(self, hits: Hits, vectors: np.ndarray) -> np.ndarray:
        """By how much each hit's true cosine exceeds its score."""
        return np.asarray(self._cosines(vectors, hits.query, self.fetch(hits)["text"]) - hits.score)

    @property
    def _most_matching(self) -> float:
        return self.rows if self.restriction.languages else self.matching

    def _exhaustive(self, queries: np.ndarray, k: int, plan: Plan) -> Hits:
        rough = self.candidates(queries, k, plan)
        hits, count = self.refined(rough, queries), len(queries)
        if plan.candidates >= self.rows:
            return hits
        # What a sentence that was not a candidate could score, if refining raised it twice as far as it did any other.
        least, rise = np.full(count, np.inf, np.float32), np.zeros(count, np.float32)
        np.minimum.at(least, hits.query, rough.score)
        np.maximum.at(rise, hits.query, hits.score - rough.score)
        margin, cut = 2 * rise + _CERTAINTY * self.codebook.noise, hits.kth_scores(k, count)
        unsure = np.flatnonzero((hits.counts(count) < self._most_matching) & (least + margin >= cut))
        deeper = plan.model_copy(update={"candidates": 4 * plan.candidates})
        hits = hits[hits.score >= (cut - margin)[hits.query]]
        for start in range(0, len(unsure), step := max(1, count // 4)):
            group = unsure[start : start + step]
            hits = hits.replacing(group, self._exhaustive(queries[group], k, deeper))
        return hits

    def _exact_doubt(self, hits: Hits, vectors: np.ndarray) -> float:
        """For unusual queries, the error of refined scores can exceed the codebook's own figure."""
        noise = float(self.codebook.noise)
        if len(hits):
            errors = self.errors(hits[np.arange(0, len(hits), -(-len(hits) // _NOISE_SAMPLE))], vectors)
            noise = max(noise, float(np.sqrt(np.mean(np.square(errors)))))
        return _CERTAINTY * noise

    def _cosines(self, vectors: np.ndarray, owners: np.ndarray, texts: pa.ChunkedArray) -> np.ndarray:
        return cosines(self.encoder, vectors, owners, texts.combine_chunks())

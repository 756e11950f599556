"""An open index: texts or vectors in, tables of neighbours out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest, open_manifest
from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.store import Store
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.inputs import Texts, text_array
from sentbank.index.generation import Generation
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Shard
from sentbank.index.shard_cache import drop_outdated
from sentbank.retrieve.copies import Originals
from sentbank.retrieve.deletions import Deletions
from sentbank.retrieve.filters import Filter
from sentbank.retrieve.hits import best_first, ranks
from sentbank.retrieve.lanes import in_lanes
from sentbank.retrieve.neighbours import NEIGHBOURS, Neighbours
from sentbank.retrieve.planning import Planner
from sentbank.retrieve.request import Request
from sentbank.retrieve.reranking import Reranker, open_reranker
from sentbank.retrieve.shards import OpenShards, Shards

RESULTS = NEIGHBOURS.remove(NEIGHBOURS.get_field_index("source"))
# Texts, or vectors in the encoder's space.
Queries: TypeAlias = pa.Array | np.ndarray


@dataclass(frozen=True)
class _Batch:
    positions: np.ndarray
    vectors: np.ndarray
    texts: pa.Array | None


class Searcher:
    """Answers from the version that was opened. Later deletions apply at once; later appends need a new searcher.

    The `options` of a search are the other fields of `Request`: `exact`, `distinct`, `rerank` and so on.
    """

    def __init__(self, store: Store, manifest: Manifest, shards: Shards) -> None:
        self.version = manifest.version
        self._generation = generation = Generation.required(store, manifest)
        self._deletions = Deletions(store, manifest)
        self._neighbours = Neighbours(store, generation.space, generation.shards, shards, Restriction())

    @property
    def encoder(self) -> Encoder:
        return self._neighbours.encoder

    @property
    def rows(self) -> int:
        """How many sentences the shards hold, deleted or not."""
        return self._neighbours.rows

    def matching(self, where: Filter) -> float:
        """How many sentences pass a filter. With languages, this is an estimate."""
        return self._restricted(where).matching

    def sources(self) -> list[str]:
        """The sorted names of the sources that have a sentence to find."""
        live = self._restricted(Filter())
        return sorted(set().union(*live.shards.call(Shard.sources, dict(enumerate(zip(live.restrictions)))).values()))

    def search(
        self, texts: Texts | str, k: int = 10, *, where: Filter | None = None, with_source: bool = False, **options: Any
    ) -> pa.Table:
        """The k nearest sentences of each text: `query` (its position), `rank` (from 1), `id`, `score` and `text`."""
        return pa.concat_tables(self.search_batches(texts, k, where=where, with_source=with_source, **options))

    def search_batches(
        self, texts: Texts | str, k: int = 10, *, where: Filter | None = None, with_source: bool = False, **options: Any
    ) -> Iterator[pa.Table]:
        """Like `search`, in pieces of bounded size."""
        queries = text_array([texts] if isinstance(texts, str) else texts)
        for table in self.stream([queries], Request(k, where or Filter(), **options), len(queries)):
            yield table if with_source else table.select(RESULTS.names)

    def search_vectors(
        self, vectors: np.ndarray, k: int = 10, *, where: Filter | None = None, **options: Any
    ) -> pa.Table:
        """Like `search`, with `source` too, for vectors in the encoder's space. Set `means` if they are averages."""
        vectors = np.atleast_2d(vectors)
        return pa.concat_tables(self.stream([vectors], Request(k, where or Filter(), **options), len(vectors)))

    def stream(self, blocks: Iterable[Queries], request: Request, total: int | None = None) -> Iterator[pa.Table]:
        """NEIGHBOURS for any number of queries, in order and in bounded memory. `total` is for the progress bar.

        Positions run on from block to block. A blank text keeps its position and has no results.
        """
        request.where.check(cache(self.sources))
        neighbours, space = self._restricted(request.where), self._generation.space
        reranker = None if request.rerank is None else open_reranker(neighbours.store, space, request.rerank)
        if request.exact and not space.encoder:
            notice("This bank has no encoder, so --exact leaves no sentence out but takes scores from the codes.")
        job = _Job(neighbours, Planner(self._generation, neighbours, request), request, reranker)
        yield NEIGHBOURS.empty_table()
        with progress_bar("Searching", total, "queries") as bar:
            for batch, table in in_lanes(job.answer, self._batches(blocks, job.planner), job.planner.lanes):
                yield table
                bar.update(len(batch.positions))

    def _restricted(self, where: Filter) -> Neighbours:
        return replace(self._neighbours, restriction=where.restriction(self._deletions.current()))

    def _batches(self, blocks: Iterable[Queries], planner: Planner) -> Iterator[_Batch]:
        first = 0
        for block in blocks:
            positions = np.arange(len(block)) if isinstance(block, np.ndarray) else _not_blank(block)
            for chosen in planner.batches(positions):
                if isinstance(block, np.ndarray):
                    yield _Batch(first + chosen, self._unit(block[chosen]), None)
                else:
                    texts = block.take(chosen)
                    yield _Batch(first + chosen, self._neighbours.encode_queries(texts), texts)
            first += len(block)

    def _unit(self, vectors: np.ndarray) -> np.ndarray:
        dimensions = self._generation.space.dimensions
        if vectors.shape[1:] == (dimensions,) and vectors.dtype.kind in "fiu":
            norms = np.linalg.norm(vectors := vectors.astype(np.float32), axis=1, keepdims=True)
            if (np.isfinite(norms) & (norms > 0)).all():
                return np.asarray(vectors / norms)
        raise SentbankError(f"Query vectors must be rows of {dimensions} finite numbers, not all zero.")


@dataclass(frozen=True)
class _Job:
    neighbours: Neighbours
    planner: Planner
    request: Request
    reranker: Reranker | None

    def answer(self, batch: _Batch) -> tuple[_Batch, pa.Table]:
        if self.reranker and batch.texts is None:
            raise SentbankError("--rerank needs the queries' text, so it cannot be used with vectors.")
        depth = self.planner.depth
        table = (
            self._distinct(batch.vectors, depth, 2 * depth)
            if self.request.distinct
            else self._find(batch.vectors, depth)
        )
        if self.reranker and len(table):
            table = self._reranked(
                table, self.reranker(batch.texts, table["query"].to_numpy(), table["text"].combine_chunks())
            )
        return batch, _renumbered(table, batch.positions)

    def _find(self, vectors: np.ndarray, k: int) -> pa.Table:
        min_score = None if self.reranker else self.request.where.min_score
        return self.neighbours.find(vectors, k, self.planner.plan(k), exact=self.planner.is_exact, min_score=min_score)

    def _distinct(self, vectors: np.ndarray, k: int, depth: int) -> pa.Table:
        """The first k of each query's neighbours that copy no better one. Those that have too few go deeper."""
        table = self._find(vectors, depth)
        queries = table["query"].to_numpy()
        kept = np.flatnonzero(~Originals(table["text"], queries).repeats())
        places = ranks(queries[kept])
        is_short = (np.bincount(queries[kept], minlength=len(vectors)) < k) & (
            np.bincount(queries, minlength=len(vectors)) == depth
        )
        done = (places <= k) & ~is_short[queries[kept]]
        tables = [table.take(kept[done]).set_column(1, "rank", pa.array(places[done]))]
        short, step = np.flatnonzero(is_short), max(1, len(vectors) // 4)
        for group in (short[start : start + step] for start in range(0, len(short), step)):
            tables.append(_renumbered(self._distinct(vectors[group], k, 4 * depth), group))
        return pa.concat_tables(tables).sort_by("query") if len(short) else tables[0]

    def _reranked(self, table: pa.Table, scores: np.ndarray) -> pa.Table:
        order, places = best_first(
            table["query"].to_numpy(), scores, table["id"].to_numpy(), min(self.request.k, len(table))
        )
        table = table.set_column(3, "score", pa.array(scores)).take(order).set_column(1, "rank", pa.array(places))
        min_score = self.request.where.min_score
        return table if min_score is None else table.filter(pc.greater_equal(table["score"], min_score))


def _not_blank(texts: pa.Array) -> np.ndarray:
    return np.flatnonzero(pc.utf8_length(pc.utf8_trim_whitespace(texts.fill_null(""))).to_numpy())


def _renumbered(table: pa.Table, positions: np.ndarray) -> pa.Table:
    return table.set_column(0, "query", pa.array(positions[table["query"].to_numpy()]))


@contextmanager
def open_searcher(store: Store, open_shards: OpenShards, version: int | None = None) -> Iterator[Searcher]:
    manifest = open_manifest(store, version)
    generation = Generation.required(store, manifest)
    if manifest.purged and version is None:
        drop_outdated(store, manifest)
    if unindexed := generation.unindexed(store, manifest):
        notice(f"{unindexed:,} newer sentences are not indexed, so they cannot be found. Run `sentbank index`.")
    with open_shards(store, generation.space.codebook, generation.shards) as shards:
        yield Searcher(store, manifest, shards)

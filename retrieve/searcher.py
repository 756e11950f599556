"""An open index: texts or vectors in, tables of neighbours out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest, open_manifest
from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.store import Store
from sentbank.index.encoders.base import Encoder, Texts, text_array
from sentbank.index.generation import Generation
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Shard
from sentbank.retrieve.deletions import Deletions
from sentbank.retrieve.filters import Filter
from sentbank.retrieve.neighbours import NEIGHBOURS, Neighbours
from sentbank.retrieve.planning import batch_size, choose_plan
from sentbank.retrieve.shards import OpenShards, Shards

RESULTS = NEIGHBOURS.remove(NEIGHBOURS.get_field_index("source"))


def check_k(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise SentbankError(f"-k must be a whole number of at least 1, not {k!r}.")


class Searcher:
    """Answers from the version that was opened. Later deletions apply at once; later appends need a new searcher."""

    def __init__(self, store: Store, manifest: Manifest, shards: Shards) -> None:
        self.version = manifest.version
        self._generation = generation = Generation.required(store, manifest)
        self._deletions = Deletions(store, manifest)
        self._neighbours = Neighbours(store, generation.space, generation.shards, shards, Restriction())

    @property
    def encoder(self) -> Encoder:
        return self._neighbours.encoder

    def sources(self) -> list[str]:
        """The sorted names of the sources that have a sentence to find."""
        live = self._restricted(Filter())
        return sorted(set().union(*live.shards.call(Shard.sources, dict(enumerate(zip(live.restrictions)))).values()))

    def search(
        self, texts: Texts | str, k: int = 10, *, where: Filter | None = None, with_source: bool = False
    ) -> pa.Table:
        """The k nearest sentences of each text: `query` (its position), `rank` (from 1), `id`, `score` and `text`."""
        return pa.concat_tables(self.search_batches(texts, k, where=where, with_source=with_source))

    def search_batches(
        self, texts: Texts | str, k: int = 10, *, where: Filter | None = None, with_source: bool = False
    ) -> Iterator[pa.Table]:
        """Like `search`, in pieces of bounded size. A blank text keeps its position and has no results."""
        queries = text_array([texts] if isinstance(texts, str) else texts)
        positions = np.flatnonzero(pc.utf8_length(pc.utf8_trim_whitespace(queries.fill_null(""))).to_numpy())
        for table in self._batches(queries.take(positions), k, where or Filter(), means=False):
            yield table.set_column(0, "query", pa.array(positions[table["query"].to_numpy()])).select(
                (NEIGHBOURS if with_source else RESULTS).names
            )

    def search_vectors(
        self, vectors: np.ndarray, k: int = 10, *, where: Filter | None = None, means: bool = False
    ) -> pa.Table:
        """Like `search`, with `source` too, for vectors in the encoder's space. Set `means` if they are averages."""
        vectors = np.atleast_2d(np.asarray(vectors, np.float32))
        norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
        dimensions = self._generation.space.dimensions
        if vectors.shape[1:] != (dimensions,) or not (np.isfinite(norms) & (norms > 0)).all():
            raise SentbankError(f"Query vectors must be rows of {dimensions} finite numbers, not all zero.")
        return pa.concat_tables(self._batches(vectors / norms, k, where or Filter(), means=means))

    def _restricted(self, where: Filter) -> Neighbours:
        return replace(self._neighbours, restriction=where.restriction(self._deletions.current()))

    def _batches(self, queries: np.ndarray | pa.Array, k: int, where: Filter, *, means: bool) -> Iterator[pa.Table]:
        check_k(k)
        where.check(cache(self.sources))
        generation, neighbours = self._generation, self._restricted(where)
        k = max(1, min(int(k), neighbours.rows))
        plan = choose_plan(
            generation.space, generation.tuning, k, means=means, share=neighbours.matching / max(1, neighbours.rows)
        )
        size = batch_size(plan, generation.space, len(generation.shards))
        if not len(queries):
            yield NEIGHBOURS.empty_table()
        with progress_bar("Searching", len(queries), "queries") as bar:
            for start in range(0, len(queries), size):
                batch = queries[start : start + size]
                vectors = batch if isinstance(batch, np.ndarray) else self.encoder.encode(batch, as_query=True)
                table = neighbours.find(vectors, k, plan)
                if where.min_score is not None:
                    table = table.filter(pc.greater_equal(table["score"], where.min_score))
                yield table.set_column(0, "query", pa.array(table["query"].to_numpy() + start))
                bar.update(len(batch))


@contextmanager
def open_searcher(store: Store, open_shards: OpenShards, version: int | None = None) -> Iterator[Searcher]:
    manifest = open_manifest(store, version)
    generation = Generation.required(store, manifest)
    if unindexed := generation.unindexed(store, manifest):
        notice(f"{unindexed:,} newer sentences are not indexed, so they cannot be found. Run `sentbank index`.")
    with open_shards(store, generation.space.codebook, generation.shards) as shards:
        yield Searcher(store, manifest, shards)

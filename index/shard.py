"""Searching one shard.

A shard's sentences are numbered in list order, so that neighbours lie together on disk; that number is a row. The
`scan` file is a FAISS index from scan codes to rows. The `records` file holds the rest, in the sections of `Sections`.
"""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import faiss
import numpy as np
import pyarrow as pa

from sentbank.bank.parts import is_among
from sentbank.bank.store import Blob, Store
from sentbank.bank.strings import from_bytes
from sentbank.index.blocks import BlockFile
from sentbank.index.codebook import load_codebook
from sentbank.index.generation import ShardFiles

# Decoded fine codes of this many pairs fit the core's own cache.
_REFINE_BATCH = 256
_CODED_BATCH = 1 << 18
ENTRY = np.dtype([("id", "<i8"), ("text_start", "<i8"), ("text_bytes", "<u4"), ("source", "<u4")])


@dataclass(frozen=True)
class Sections:
    """Where the parts of a records file start: `ENTRY` rows at 0, then these. `sources` is a JSON list of names."""

    fine: int
    text: int
    sources: int


@dataclass(frozen=True)
class Probes:
    """Rotated queries, and for each the lists to scan and their centroids' scores."""

    queries: np.ndarray
    lists: np.ndarray
    list_scores: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Probes":
        return Probes(self.queries[chosen], self.lists[chosen], self.list_scores[chosen])


class Shard:
    def __init__(self, store: Store, codebook: Blob, files: ShardFiles) -> None:
        self._files = files
        self._codebook = load_codebook(store, codebook)
        self._index = faiss.read_index(faiss.PyCallbackIOReader(io.BytesIO(store.get(files.scan)).read))
        self._records = BlockFile(store, files.records, files.block_checksums)
        sizes = [files.rows * ENTRY.itemsize, files.rows * self._codebook.fine_type.itemsize, files.text_bytes]
        self._sections = Sections(*accumulate(sizes))
        self._deleted, self._live = np.empty(0, np.int64), np.empty(0, np.uint8)

    def scan(self, probes: Probes, count: int, deleted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best `count` rough scores and rows, best first. A short answer ends in -inf and -1.

        The sorted ids `deleted` are left out. They come with every call, so that a restarted actor cannot forget them.
        """
        queries, lists, list_scores = map(np.ascontiguousarray, (probes.queries, probes.lists, probes.list_scores))
        scores = np.empty((len(queries), count), np.float32)
        rows = np.empty((len(queries), count), np.int64)
        selector = faiss.IDSelectorBitmap(self._live_bits(deleted)) if len(deleted) else None
        options = faiss.SearchParametersIVF(nprobe=lists.shape[1], sel=selector)
        inputs_and_outputs = map(faiss.swig_ptr, (lists, list_scores, scores, rows))
        # The Python wrapper takes no options.
        self._index.search_preassigned_c(
            len(queries), faiss.swig_ptr(queries), count, *inputs_and_outputs, False, options
        )
        scores[rows < 0] = -np.inf
        return scores, rows

    def refine(self, queries: np.ndarray, owners: np.ndarray, rows: np.ndarray, rough: np.ndarray) -> np.ndarray:
        """The cosine of each row with the rotated query `queries[owner]`, given its rough score."""
        fine = self._fine(rows)
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _REFINE_BATCH):
            batch = slice(start, start + _REFINE_BATCH)
            scores[batch] = self._codebook.refine(queries[owners[batch]], rough[batch], fine[batch])
        return scores

    def fetch(self, rows: np.ndarray) -> pa.Table:
        """The `id`, `text` and `source` of rows."""
        entries = self._entries(rows)
        starts = entries["text_start"] + self._sections.text
        stops = starts + entries["text_bytes"]
        self._records.require(starts, stops)
        # Every other string of this view is a wanted text; the ones between are never touched.
        distinct, places = np.unique(starts, return_inverse=True)
        bounds = np.zeros(2 * len(distinct) + 1, np.int64)
        bounds[1 + 2 * places], bounds[2 + 2 * places] = starts, stops
        texts = from_bytes(self._records.data, bounds).take(1 + 2 * places)
        sources = self._sources.take(np.ascontiguousarray(entries["source"]))
        return pa.table({"id": np.ascontiguousarray(entries["id"]), "text": texts, "source": sources})

    def live_rows(self, deleted: np.ndarray) -> int:
        return int(np.bitwise_count(self._live_bits(deleted)).sum()) if len(deleted) else self._files.rows

    def coded(self) -> Iterator[np.ndarray]:
        """The records that the shard was built from, so that it can be built again without encoding."""
        plain = faiss.ArrayInvertedLists(self._codebook.lists, self._index.code_size)
        self._index.orig_invlists = plain
        self._index.reconstruct_orig_invlists()
        self._index.orig_invlists = None
        sizes = [plain.list_size(number) for number in range(self._codebook.lists)]
        lists = np.repeat(np.arange(len(sizes)), sizes)
        scan = np.concatenate(
            [faiss.rev_swig_ptr(plain.get_codes(at), size * plain.code_size) for at, size in enumerate(sizes) if size]
        ).reshape(len(lists), -1)
        for rows in np.array_split(np.arange(len(lists)), -(-len(lists) // _CODED_BATCH)):
            coded = np.empty(len(rows), self._codebook.coded_type)
            coded["id"], coded["list"], coded["scan"] = self._entries(rows)["id"], lists[rows], scan[rows]
            coded["fine"] = self._fine(rows)
            yield coded

    def _live_bits(self, deleted: np.ndarray) -> np.ndarray:
        """A bit for each row."""
        if not np.array_equal(deleted, self._deleted):
            live = ~is_among(self._entries(np.arange(self._files.rows))["id"], deleted)
            self._deleted, self._live = deleted.copy(), np.packbits(live, bitorder="little")
        return self._live

    def _entries(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(0, ENTRY, rows)

    def _fine(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(self._sections.fine, self._codebook.fine_type, rows)

    def _gather(self, section: int, record: np.dtype, rows: np.ndarray) -> np.ndarray:
        size = record.itemsize
        self._records.require(section + rows * size, section + (rows + 1) * size)
        table = self._records.data[section : section + self._files.rows * size].reshape(-1, size)
        return table.take(rows, axis=0).view(record)[:, 0]

    @cached_property
    def _sources(self) -> pa.Array:
        self._records.require(self._sections.sources, self._files.records.size)
        return pa.array(json.loads(self._records.data[self._sections.sources :].tobytes()), pa.large_string())

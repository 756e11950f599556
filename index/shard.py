"""Searching one shard.

A shard's sentences are numbered in list order, so that neighbours lie together on disk; that number is a row. The
`scan` file is a FAISS index from scan codes to rows. The `records` file holds the rest.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import faiss
import numpy as np
import pyarrow as pa

from sentbank.bank.store import Blob, Store
from sentbank.index.codebook import load_codebook
from sentbank.index.generation import ShardFiles
from sentbank.index.records import ENTRY, Records
from sentbank.index.restriction import Admission, Restriction

__all__ = ["ENTRY", "Probes", "Shard"]

# Decoded fine codes of this many pairs fit the core's own cache.
_REFINE_BATCH = 256
_SCORES_AT_ONCE = 1 << 21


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
        self._codebook = load_codebook(store, codebook)
        self._index = faiss.read_index(faiss.PyCallbackIOReader(io.BytesIO(store.get(files.scan)).read))
        self._records = Records(store, files, self._codebook.fine_type)
        self._admission = Admission(self._records)

    def scan(self, probes: Probes, count: int, restriction: Restriction) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best `count` rough scores and allowed rows, best first. A short answer ends in -inf and -1."""
        if not restriction.languages:
            return self._search(probes, count, self._admission.bits(restriction))
        scores = np.empty((len(probes.queries), count), np.float32)
        rows = np.empty(scores.shape, np.int64)
        pending, depth = np.arange(len(rows)), count + count // 4 + 8
        while len(pending):
            unfinished = []
            for queries in np.array_split(pending, min(len(pending), -(-len(pending) * depth // _SCORES_AT_ONCE))):
                found_scores, found = self._search(probes[queries], depth, self._admission.bits(restriction))
                passed = found >= 0
                passed[passed] = self._admission.in_languages(found[passed], restriction.languages)
                first = np.argsort(~passed, axis=1, kind="stable")[:, :count]
                scores[queries] = np.take_along_axis(np.where(passed, found_scores, -np.inf), first, 1)
                rows[queries] = np.take_along_axis(np.where(passed, found, -1), first, 1)
                unfinished.append(queries[(rows[queries, -1] < 0) & (found[:, -1] >= 0)])
            pending, depth = np.concatenate(unfinished), 2 * depth
        return scores, rows

    def refine(self, queries: np.ndarray, owners: np.ndarray, rows: np.ndarray, rough: np.ndarray) -> np.ndarray:
        """The cosine of each row with the rotated query `queries[owner]`, given its rough score."""
        fine = self._records.fine(rows)
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _REFINE_BATCH):
            batch = slice(start, start + _REFINE_BATCH)
            scores[batch] = self._codebook.refine(queries[owners[batch]], rough[batch], fine[batch])
        return scores

    def fetch(self, rows: np.ndarray) -> pa.Table:
        """The `id`, `text` and `source` of rows."""
        entries = self._records.entries(rows)
        sources = self._records.sources.take(np.ascontiguousarray(entries["source"]))
        texts = self._records.texts(entries)
        return pa.table({"id": np.ascontiguousarray(entries["id"]), "text": texts, "source": sources})

    def count(self, restriction: Restriction) -> float:
        """How many rows are allowed. With languages, this is an estimate."""
        return self._admission.count(restriction)

    def sources(self, restriction: Restriction) -> list[str]:
        """The names of the sources that have an allowed row."""
        names = self._records.sources
        if self._admission.bits(restriction) is not None:
            names = names.take(np.unique(self._records.column("source")[self._admission.rows(restriction)]))
        return list(names.to_pylist())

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
        for rows in self._records.batches():
            coded = np.empty(len(rows), self._codebook.coded_type)
            coded["id"], coded["list"], coded["scan"] = self._records.entries(rows)["id"], lists[rows], scan[rows]
            coded["fine"] = self._records.fine(rows)
            yield coded

    def _search(self, probes: Probes, count: int, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        queries, lists, list_scores = map(np.ascontiguousarray, (probes.queries, probes.lists, probes.list_scores))
        scores = np.empty((len(queries), count), np.float32)
        rows = np.full((len(queries), count), -1, np.int64)
        if allowed is None or allowed.any():
            selector = None if allowed is None else faiss.IDSelectorBitmap(allowed)
            options = faiss.SearchParametersIVF(nprobe=lists.shape[1], sel=selector)
            inputs_and_outputs = map(faiss.swig_ptr, (lists, list_scores, scores, rows))
            # The Python wrapper takes no options.
            self._index.search_preassigned_c(
                len(queries), faiss.swig_ptr(queries), count, *inputs_and_outputs, False, options
            )
        scores[rows < 0] = -np.inf
        return scores, rows

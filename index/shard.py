"""Searching one shard.

A shard's sentences are numbered in list order, so that neighbours lie together on disk; that number is a row. The
`scan` file is a FAISS index from scan codes to rows. The `records` file holds the rest.
"""

import io
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import faiss
import numpy as np
import pyarrow as pa

from sentbank.bank.store import Blob, Store
from sentbank.index.codebook import load_codebook
from sentbank.index.generation import ShardFiles
from sentbank.index.gpu_scan import GpuScan
from sentbank.index.probes import Probes
from sentbank.index.records import Records
from sentbank.index.refining import refine
from sentbank.index.restriction import Admission, Restriction
from sentbank.index.shard_cache import whole_file

_REFINE_BATCH = 1 << 16
_SCORES_AT_ONCE = 1 << 21
# The sums of two queries fit AVX2's registers, which is a tenth quicker than FAISS's choice. Elsewhere FAISS chooses.
_QUERIES_A_PASS = 2 if "AVX2" in faiss.get_compile_options() and "AVX512" not in faiss.get_compile_options() else 0


class Shard:
    def __init__(self, store: Store, codebook: Blob, files: ShardFiles) -> None:
        self._codebook = load_codebook(store, codebook)
        self._index = faiss.read_index(faiss.PyCallbackIOReader(io.BytesIO(whole_file(store, files.scan)).read))
        if isinstance(self._index, faiss.IndexIVFFastScan):
            self._index.qbs2 = _QUERIES_A_PASS
        self._records = Records(store, files, self._codebook.fine_type)
        self._admission = Admission(self._records)
        number = int(files.scan.checksum, 16)
        self._gpu = GpuScan(
            self._codebook, number, partial(_scan_codes, self._index), partial(_search_on_cpu, self._index)
        )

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

    def sweep(self, queries: np.ndarray, thresholds: np.ndarray, restriction: Restriction) -> tuple[np.ndarray, ...]:
        """The query, row and rough score of every allowed row that beats a rotated query's threshold, in any list."""
        allowed = self._admission.bits(restriction)
        selector = None if allowed is None else faiss.IDSelectorBitmap(allowed)
        options = faiss.SearchParametersIVF(nprobe=self._codebook.lists, sel=selector)
        found = []
        for owner, (query, threshold) in enumerate(zip(queries, thresholds.tolist(), strict=True)):
            _, scores, rows = self._index.range_search(query[None], threshold, params=options)
            if restriction.languages:
                passed = self._admission.in_languages(rows, restriction.languages)
                scores, rows = scores[passed], rows[passed]
            found.append((np.full(len(rows), owner, np.int32), rows, scores))
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def refine(self, queries: np.ndarray, owners: np.ndarray, rows: np.ndarray, rough: np.ndarray) -> np.ndarray:
        """The cosine of each row with the rotated query `queries[owner]`, given its rough score. `owners` is sorted."""
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _REFINE_BATCH):
            batch = slice(start, start + _REFINE_BATCH)
            first, last = owners[batch][[0, -1]]
            fine = self._records.fine(rows[batch])
            scores[batch] = refine(self._codebook, queries[first : last + 1], owners[batch] - first, rough[batch], fine)
        return scores

    def fetch(self, rows: np.ndarray) -> pa.Table:
        """The `id`, `text` and `source` of rows."""
        entries = self._records.entries(rows)
        sources = self._records.sources.take(np.ascontiguousarray(entries["source"]))
        texts = self._records.texts(entries)
        return pa.table({"id": np.ascontiguousarray(entries["id"]), "text": texts, "source": sources})

    def sample(self, count: int) -> pa.Table:
        """The sentences with the lowest `draw`, a number that looks random but follows from the id alone."""
        draws = self._records.column("id").view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        rows = np.argpartition(draws, min(count, len(draws)) - 1)[:count]
        return self.fetch(rows).append_column("draw", pa.array(draws[rows]))

    def lists(self, rows: np.ndarray) -> np.ndarray:
        """The list of each row."""
        return np.searchsorted(self._list_ends, rows, "right")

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
        lists, scan = _scan_codes(self._index)
        for rows in self._records.batches():
            coded = np.empty(len(rows), self._codebook.coded_type)
            coded["id"], coded["list"], coded["scan"] = self._records.entries(rows)["id"], lists[rows], scan[rows]
            coded["fine"] = self._records.fine(rows)
            yield coded

    @cached_property
    def _list_ends(self) -> np.ndarray:
        return np.cumsum([self._index.invlists.list_size(number) for number in range(self._codebook.lists)])

    def _search(self, probes: Probes, count: int, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        # The GPU would ignore a selector without a word.
        on_gpu = self._gpu.search(probes, count) if allowed is None else None
        return on_gpu or _search_on_cpu(self._index, probes, count, allowed)


def _search_on_cpu(
    index: Any, probes: Probes, count: int, allowed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    queries, lists, list_scores = map(np.ascontiguousarray, (probes.queries, probes.lists, probes.list_scores))
    scores = np.empty((len(queries), count), np.float32)
    rows = np.full((len(queries), count), -1, np.int64)
    if allowed is None or allowed.any():
        selector = None if allowed is None else faiss.IDSelectorBitmap(allowed)
        options = faiss.SearchParametersIVF(nprobe=lists.shape[1], sel=selector)
        inputs_and_outputs = map(faiss.swig_ptr, (lists, list_scores, scores, rows))
        # The Python wrapper takes no options.
        index.search_preassigned_c(len(queries), faiss.swig_ptr(queries), count, *inputs_and_outputs, False, options)
    scores[rows < 0] = -np.inf
    return scores, rows


def _scan_codes(index: Any) -> tuple[np.ndarray, np.ndarray]:
    """The list and the scan code of each row."""
    plain = index.invlists
    if isinstance(index, faiss.IndexIVFFastScan):
        index.orig_invlists = plain = faiss.ArrayInvertedLists(index.nlist, index.code_size)
        index.reconstruct_orig_invlists()
        index.orig_invlists = None
    sizes = [plain.list_size(number) for number in range(index.nlist)]
    codes = [faiss.rev_swig_ptr(plain.get_codes(at), size * index.code_size) for at, size in enumerate(sizes) if size]
    return np.repeat(np.arange(index.nlist), sizes), np.concatenate(codes).reshape(-1, index.code_size)

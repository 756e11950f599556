"""Vectors that a user has made: .npy or Parquet files with a row for each live sentence, in id order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest, Part, read_ids
from sentbank.bank.mirrors import Mirrored
from sentbank.bank.parts import read_part, without_ids
from sentbank.bank.sources import SourceFile, list_files, require_unchanged
from sentbank.bank.store import Record, Store, fingerprint
from sentbank.bank.streams import extension, is_seekable, open_input
from sentbank.bank.tables import PARQUET
from sentbank.index.npy import read_header

_UNIT_ROWS = 65_536
_BATCH_ROWS = 8192
_MAX_DIMENSIONS = 16_384
_ORDER = "Give one row for each sentence, in the order of `sentbank export`."


class Rows(Record):
    """A run of rows of a .npy file from row `start` on, or the row group `start` of a Parquet file."""

    file: SourceFile
    start: int
    count: int


class VectorSlice(Record):
    """Rows, and the sentences that they stand for: the live ones of `parts`, after the first `skipped`."""

    rows: Rows
    dimensions: int
    parts: tuple[Part, ...]
    deletions: tuple[Mirrored, ...]
    skipped: int

    @property
    def likely_rows(self) -> int:
        return self.rows.count

    def batches(self, store: Store) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ids and their unit vectors."""
        name = self.rows.file.name
        ids = np.concatenate([_live_ids(store, part, self.deletions) for part in self.parts])[self.skipped :]
        for stated_ids, vectors in _read(self.rows):
            batch_ids, ids = np.split(ids, [len(vectors)])
            if stated_ids is not None and (wrong := np.flatnonzero(stated_ids != batch_ids)).size:
                found, expected = stated_ids[wrong[0]], batch_ids[wrong[0]]
                raise SentbankError(f"{name} has id {found} where the bank has id {expected}. {_ORDER}")
            if vectors.shape[1] != self.dimensions:
                raise _ragged(name)
            norms = np.sqrt(np.einsum("nd,nd->n", vectors, vectors))
            if (bad := np.flatnonzero(~np.isfinite(norms) | (norms == 0))).size:
                raise SentbankError(
                    f"In {name}, the vector of id {batch_ids[bad[0]]} is zero or not finite. "
                    "Correct it, or delete that sentence and leave its row out."
                )
            yield batch_ids, vectors / norms[:, None]
        require_unchanged(self.rows.file)


@dataclass(frozen=True)
class VectorFiles:
    runs: tuple[Rows, ...]
    dimensions: int

    @classmethod
    def open(cls, source: str, bank: Store) -> "VectorFiles":
        """One file, or those that a pattern matches in the order of their names. Only their headers are read."""
        files = list_files([source], bank)
        for earlier, later in pairwise(file.name for file in files):
            if _with_long_numbers(earlier) > _with_long_numbers(later):
                raise SentbankError(
                    f"By name {earlier} comes before {later}, and by number after it. Pad the numbers with zeros."
                )
        runs = tuple(run for file in files for run in _runs(file) if run.count)
        if not runs:
            raise SentbankError(f"--vectors holds no row. {_ORDER}")
        dimensions = next(_read(runs[0].model_copy(update={"count": 1})))[1].shape[1]
        if not 1 <= dimensions <= _MAX_DIMENSIONS:
            raise SentbankError(f"Vectors must have from 1 to {_MAX_DIMENSIONS:,} dimensions, not {dimensions:,}.")
        return cls(runs, dimensions)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.runs)

    def slices(self, store: Store, manifest: Manifest) -> list[VectorSlice]:
        firsts = list(accumulate((run.count for run in self.runs), initial=0))
        if firsts[-1] != manifest.sentences:
            raise SentbankError(
                f"--vectors has {firsts[-1]:,} rows, and the bank has {manifest.sentences:,} sentences. {_ORDER}"
            )
        bounds = np.searchsorted(
            read_ids(store, manifest.deletions), [(part.first_id, part.end_id) for part in manifest.parts]
        )
        edges = np.cumsum([0, *(np.array([part.rows for part in manifest.parts]) - np.diff(bounds)[:, 0])])
        found = []
        for run, first in zip(self.runs, firsts, strict=False):
            low, high = np.searchsorted(edges, [first, first + run.count - 1], side="right").tolist()
            found.append(
                VectorSlice(
                    rows=run,
                    dimensions=self.dimensions,
                    parts=manifest.parts[low - 1 : high],
                    deletions=manifest.deletions,
                    skipped=first - int(edges[low - 1]),
                )
            )
        return found


def _with_long_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


@lru_cache(maxsize=2)
def _live_ids(store: Store, part: Part, deletions: tuple[Mirrored, ...]) -> np.ndarray:
    return np.asarray(without_ids(read_part(store, part, ["id"]), read_ids(store, deletions))["id"])


def _runs(file: SourceFile) -> list[Rows]:
    if not is_seekable(file.name) or extension(file.name) not in (".npy", *PARQUET):
        raise SentbankError(f"{file.name} must be an uncompressed .npy or Parquet file, on a disk or an object store.")
    with open_input(file.url) as stream:
        if extension(file.name) in PARQUET:
            about = pq.read_metadata(stream)
            return [Rows(file=file, start=at, count=about.row_group(at).num_rows) for at in range(about.num_row_groups)]
        rows = _npy_header(stream, file)[0]
    return [Rows(file=file, start=at, count=min(_UNIT_ROWS, rows - at)) for at in range(0, rows, _UNIT_ROWS)]


def _read(rows: Rows) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
    """Batches of float32 vectors, with their ids if the file states them."""
    with open_input(rows.file.url) as stream:
        yield from (_read_parquet if extension(rows.file.name) in PARQUET else _read_npy)(stream, rows)


def _npy_header(stream: Any, file: SourceFile) -> tuple[int, int, bool, np.dtype]:
    """Rows, dimensions, whether columns lie together, and the type of a number."""
    try:
        shape, by_columns, number = read_header(stream)
    except ValueError as error:
        raise SentbankError(f"{file.name} is not a .npy file ({error}). Write it with numpy.save.") from None
    if len(shape) != 2 or number.kind not in "fi":
        raise SentbankError(f"{file.name} holds {number} in the shape {shape}. Give numbers, a row for each sentence.")
    if file.size < stream.tell() + shape[0] * shape[1] * number.itemsize:
        raise SentbankError(f"{file.name} is truncated. Write or fetch it again.")
    return shape[0], shape[1], by_columns, number


def _read_npy(stream: Any, rows: Rows) -> Iterator[tuple[None, np.ndarray]]:
    total, dimensions, by_columns, number = _npy_header(stream, rows.file)
    origin = stream.tell()

    def numbers(first: int, count: int) -> np.ndarray:
        stream.seek(origin + first * number.itemsize)
        return np.frombuffer(stream.read(count * number.itemsize), number)

    step = rows.count if by_columns else _BATCH_ROWS
    for start in range(rows.start, rows.start + rows.count, step):
        count = min(step, rows.start + rows.count - start)
        if by_columns:  # What pandas gives, among others.
            vectors = np.column_stack([numbers(column * total + start, count) for column in range(dimensions)])
        else:
            vectors = numbers(start * dimensions, count * dimensions).reshape(count, dimensions)
        yield None, vectors.astype(np.float32, copy=False)


def _read_parquet(stream: Any, rows: Rows) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
    name, file = rows.file.name, pq.ParquetFile(stream, buffer_size=1 << 22, pre_buffer=False)
    lists = [field.name for field in file.schema_arrow if _is_vector(field.type)]
    columns = [column for column in lists if column.lower() in ("vector", "embedding")] or lists
    if len(columns) != 1:
        raise SentbankError(f"{name} must have one column of lists of numbers, or one called `vector`; it has {lists}.")
    id_columns = [f.name for f in file.schema_arrow if f.name.lower() == "id" and pa.types.is_integer(f.type)][:1]
    for batch in file.iter_batches(min(_BATCH_ROWS, rows.count), [rows.start], columns + id_columns):
        cells = batch[columns[0]]
        if cells.null_count or len(pc.unique(pc.list_value_length(cells))) != 1:
            raise _ragged(name)
        vectors = np.asarray(cells.flatten(), np.float32).reshape(len(cells), -1)
        yield (np.asarray(batch[id_columns[0]]) if id_columns else None), vectors


def _is_vector(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and pa.types.is_floating(kind.value_type)


def _ragged(name: str) -> SentbankError:
    return SentbankError(f"{name} has a vector that is missing or of another length than the first. {_ORDER}")

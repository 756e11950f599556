"""Reading a shard's records file: `ENTRY` rows, then fine codes, then text, then a JSON list of the sources' names."""

import json
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.store import Store
from sentbank.bank.strings import from_bytes
from sentbank.index.blocks import BlockFile
from sentbank.index.generation import ShardFiles

ENTRY = np.dtype([("id", "<i8"), ("text_start", "<i8"), ("text_bytes", "<u4"), ("source", "<u4")])
_BATCH = 1 << 18


class Records:
    def __init__(self, store: Store, files: ShardFiles, fine_type: np.dtype) -> None:
        self.files = files
        self._fine_type = fine_type
        self._file = BlockFile(store, files.records, files.block_checksums)
        sizes = [files.rows * ENTRY.itemsize, files.rows * fine_type.itemsize, files.text_bytes]
        self._fine_start, self._text_start, self._sources_start = accumulate(sizes)

    def entries(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(0, ENTRY, rows)

    def fine(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(self._fine_start, self._fine_type, rows)

    def texts(self, entries: np.ndarray) -> pa.Array:
        starts = entries["text_start"] + self._text_start
        stops = starts + entries["text_bytes"]
        # Every other string of this view is a wanted text; the ones between are never touched.
        bounds = np.zeros(2 * len(starts) + 1, np.int64)
        bounds[1::2], bounds[2::2] = starts, stops
        with self._file.reading(starts, stops) as data:
            return from_bytes(data, bounds).take(np.arange(1, len(bounds), 2))

    def column(self, name: str) -> np.ndarray:
        """One field of every row's entry."""
        return np.concatenate([self.entries(rows)[name] for rows in self.batches()])

    def batches(self) -> list[np.ndarray]:
        """Every row, in pieces of bounded size."""
        return np.array_split(np.arange(self.files.rows), -(-self.files.rows // _BATCH))

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each row's characters."""
        return np.concatenate([pc.utf8_length(self.texts(self.entries(rows))) for rows in self.batches()], dtype="i4")

    @cached_property
    def sources(self) -> pa.Array:
        with self._file.reading(self._sources_start, self.files.records.size) as data:
            return pa.array(json.loads(data[self._sources_start :].tobytes()), pa.large_string())

    def _gather(self, section: int, record: np.dtype, rows: np.ndarray) -> np.ndarray:
        size = record.itemsize
        with self._file.reading(section + rows * size, section + (rows + 1) * size) as data:
            table = data[section : section + self.files.rows * size].reshape(-1, size)
            return table.take(rows, axis=0).view(record)[:, 0]

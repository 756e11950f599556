"""Random access to a stored file, with each block checked the first time that it is read.

Checking a whole shard before answering one query would cost more than the query. A local file is mapped; a remote one
is fetched a block at a time into a sparse temporary file.
"""

import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xxhash

from sentbank.bank.cache import cache_folder
from sentbank.bank.store import Blob, Store

_BLOCK_BYTES = 1 << 16
_BLOCKS_PER_REQUEST = 128
_REQUESTS_AT_ONCE = 32


def block_checksums(file: Path) -> bytes:
    with file.open("rb") as content:
        return b"".join(map(xxhash.xxh3_64_digest, iter(lambda: content.read(_BLOCK_BYTES), b"")))


class BlockFile:
    def __init__(self, store: Store, blob: Blob, checksums: Blob) -> None:
        self._store, self._blob = store, blob
        self._checksums = store.get(checksums)
        self._checked = np.zeros(-(-blob.size // _BLOCK_BYTES), bool)
        if store.is_local:
            try:
                self._file = Path(store.locate(blob.path)).open("rb")  # noqa: SIM115
            except FileNotFoundError:
                raise store.damaged(blob, "is missing") from None
            if os.fstat(self._file.fileno()).st_size != blob.size:
                raise store.damaged(blob, "has the wrong size")
        else:
            self._file = tempfile.TemporaryFile(dir=cache_folder("scratch"))  # type: ignore[assignment]  # noqa: SIM115
            self._file.truncate(blob.size)
        self.data = np.frombuffer(mmap.mmap(self._file.fileno(), blob.size, access=mmap.ACCESS_READ), np.uint8)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    @contextmanager
    def reading(self, starts: np.ndarray | int, stops: np.ndarray | int) -> Iterator[np.ndarray]:
        """The file's bytes, of which these ranges may be read until the block ends."""
        self._require(starts, stops)
        yield self.data

    def _require(self, starts: np.ndarray | int, stops: np.ndarray | int) -> None:
        first = np.atleast_1d(starts) // _BLOCK_BYTES
        last = (np.atleast_1d(stops) - 1) // _BLOCK_BYTES
        spans = (last - first + 1).clip(min=0)
        blocks = np.repeat(first - (np.cumsum(spans) - spans), spans) + np.arange(spans.sum())
        if not len(unchecked := np.unique(blocks[~self._checked[blocks]])):
            return
        if not self._store.is_local:
            self._fetch(unchecked)
        for block in unchecked.tolist():
            found = xxhash.xxh3_64_digest(self.data[block * _BLOCK_BYTES : (block + 1) * _BLOCK_BYTES].data)
            if found != self._checksums[8 * block : 8 * block + 8]:
                raise self._store.damaged(self._blob)
        self._checked[unchecked] = True

    def _fetch(self, blocks: np.ndarray) -> None:
        breaks = (np.diff(blocks) > 1) | (blocks[1:] % _BLOCKS_PER_REQUEST == 0)
        runs = np.split(blocks, np.flatnonzero(breaks) + 1)
        for group in (runs[at : at + _REQUESTS_AT_ONCE] for at in range(0, len(runs), _REQUESTS_AT_ONCE)):
            starts = [int(run[0]) * _BLOCK_BYTES for run in group]
            stops = [min(int(run[-1] + 1) * _BLOCK_BYTES, self._blob.size) for run in group]
            with self._store.reaching():
                pieces = self._store.fs.cat_ranges([self._store.locate(self._blob.path)] * len(group), starts, stops)
                for start, piece in zip(starts, pieces, strict=True):
                    if isinstance(piece, FileNotFoundError):
                        raise self._store.damaged(self._blob, "is missing")
                    if isinstance(piece, Exception):
                        raise piece
                    os.pwrite(self._file.fileno(), piece, start)

"""Random access to a stored file, with each block checked the first time that it is read.

Checking a whole shard before answering one query would cost more than the query. A local file is mapped; a remote one
is fetched a block at a time into this machine's cache of shards.
"""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from sentbank.bank.store import Blob, Store
from sentbank.index.shard_cache import cached_file, whole_file, write_at

_BLOCK_BITS = 16
_BLOCK_BYTES = 1 << _BLOCK_BITS
_BLOCKS_PER_REQUEST = 128
# An object store sends this many blocks in less time than another request takes to start.
_BRIDGED_BLOCKS = 8
_REQUESTS_AT_ONCE = 32


def block_checksums(file: Path) -> bytes:
    with file.open("rb") as content:
        return b"".join(map(xxhash.xxh3_64_digest, iter(lambda: content.read(_BLOCK_BYTES), b"")))


@dataclass(frozen=True)
class _Mapped:
    inode: int
    memory: mmap.mmap
    data: np.ndarray
    checked: np.ndarray  # A flag for each block.


class BlockFile:
    """A cached copy is the file, then a byte for each block that says whether it has been fetched."""

    def __init__(self, store: Store, blob: Blob, checksums: Blob) -> None:
        self._store, self._blob = store, blob
        self._checksums = whole_file(store, checksums)
        self._blocks = -(-blob.size // _BLOCK_BYTES)
        self._mapped: _Mapped | None = None
        self._fetching = threading.Lock()
        if store.is_local:
            try:
                with Path(store.locate(blob.path)).open("rb") as file:
                    if os.fstat(file.fileno()).st_size != blob.size:
                        raise store.damaged(blob, "has the wrong size")
                    self._mapped = self._map(file)
            except FileNotFoundError:
                raise store.damaged(blob, "is missing") from None

    @contextmanager
    def reading(self, starts: np.ndarray | int, stops: np.ndarray | int) -> Iterator[np.ndarray]:
        """The file's bytes, of which these ranges may be read until the `with` block ends."""
        if self._store.is_local:
            assert self._mapped is not None
            self._check(self._mapped, self._unchecked(self._mapped, starts, stops))
            yield self._mapped.data
            return
        with cached_file(self._store, self._blob, self._blob.size + self._blocks) as file:
            mapped = self._mapped
            if mapped is None or mapped.inode != os.fstat(file.fileno()).st_ino:
                mapped = self._mapped = self._map(file)
            if len(blocks := self._unchecked(mapped, starts, stops)):
                self._bring(file, mapped, blocks)
            yield mapped.data

    def _bring(self, file: BinaryIO, mapped: _Mapped, blocks: np.ndarray) -> None:
        with self._fetching:  # Batches in other threads want many of the same blocks.
            blocks = blocks[~mapped.checked[blocks]]
            fetched = np.frombuffer(os.pread(file.fileno(), self._blocks, self._blob.size), bool)
            # The cache is not trusted: a block that it has lost or spoilt is fetched again.
            self._verify(mapped, blocks[fetched[blocks]])
            self._fetch(file, blocks := blocks[~mapped.checked[blocks]])
            self._check(mapped, blocks)

    def _map(self, file: BinaryIO) -> _Mapped:
        memory = mmap.mmap(file.fileno(), self._blob.size, access=mmap.ACCESS_READ)
        inode = os.fstat(file.fileno()).st_ino
        return _Mapped(inode, memory, np.frombuffer(memory, np.uint8), np.zeros(self._blocks, bool))

    def _unchecked(self, mapped: _Mapped, starts: np.ndarray | int, stops: np.ndarray | int) -> np.ndarray:
        first, last = np.atleast_1d(starts) >> _BLOCK_BITS, (np.atleast_1d(stops) - 1) >> _BLOCK_BITS
        wanted = np.zeros(self._blocks, bool)
        wanted[first], wanted[last] = True, True
        for long in np.flatnonzero(last - first > 1):
            wanted[first[long] : last[long]] = True
        return np.flatnonzero(wanted & ~mapped.checked)

    def _check(self, mapped: _Mapped, blocks: np.ndarray) -> None:
        if len(blocks):
            self._verify(mapped, blocks)
            if not mapped.checked[blocks].all():
                raise self._store.damaged(self._blob)

    def _verify(self, mapped: _Mapped, blocks: np.ndarray) -> None:
        # Asked for together, the blocks are read from the disk in parallel, and nothing around them is.
        for block in blocks.tolist():
            mapped.memory.madvise(mmap.MADV_WILLNEED, block * _BLOCK_BYTES, _BLOCK_BYTES)
        for block in blocks.tolist():
            found = xxhash.xxh3_64_digest(mapped.data[block * _BLOCK_BYTES : (block + 1) * _BLOCK_BYTES].data)
            mapped.checked[block] = found == self._checksums[8 * block : 8 * block + 8]

    def _fetch(self, file: BinaryIO, blocks: np.ndarray) -> None:
        breaks = (np.diff(blocks) > 1 + _BRIDGED_BLOCKS) | (np.diff(blocks // _BLOCKS_PER_REQUEST) > 0)
        runs = [(int(run[0]), int(run[-1]) + 1) for run in np.split(blocks, np.flatnonzero(breaks) + 1) if len(run)]
        for group in (runs[at : at + _REQUESTS_AT_ONCE] for at in range(0, len(runs), _REQUESTS_AT_ONCE)):
            starts = [first * _BLOCK_BYTES for first, _ in group]
            stops = [min(end * _BLOCK_BYTES, self._blob.size) for _, end in group]
            with self._store.reaching():
                pieces = self._store.fs.cat_ranges([self._store.locate(self._blob.path)] * len(group), starts, stops)
                for (first, end), piece in zip(group, pieces, strict=True):
                    if isinstance(piece, FileNotFoundError):
                        raise self._store.damaged(self._blob, "is missing")
                    if isinstance(piece, Exception):
                        raise piece
                    write_at(file, first * _BLOCK_BYTES, piece[: (end - first) * _BLOCK_BYTES])
                    write_at(file, self._blob.size + first, b"\1" * (end - first))

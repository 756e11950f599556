"""Files for a shuffle: one writer's array, cut into slices that many readers fetch and verify separately.

A file starts with an (offset, checksum) pair for each slice and one more for the end.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import xxhash

from sentbank.bank.store import Blob, Record, Store

_ENTRY_BYTES = 16
_CONCURRENT_REQUESTS = 32


class Sliced(Record):
    file: Blob
    # Seeds the slices' checksums, so that another file's slices do not pass for these.
    seed: int


def write_slices(store: Store, folder: str, rows: np.ndarray, bounds: np.ndarray) -> Sliced:
    """Slice i is `rows[bounds[i] : bounds[i + 1]]`."""
    data = memoryview(rows.tobytes())
    seed = xxhash.xxh32_intdigest(data)
    offsets = (bounds * rows.itemsize).tolist()
    checksums = [xxhash.xxh3_64_intdigest(data[start:end], seed) for start, end in pairwise(offsets)]
    header = np.array([offsets, [*checksums, 0]], "<u8").T.copy()
    header[:, 0] += np.uint64(header.nbytes)
    return Sliced(file=store.put(folder, ".slices", header.tobytes() + data), seed=seed)


def read_slices(store: Store, files: Sequence[Sliced], first: int, end: int, dtype: np.dtype) -> list[np.ndarray]:
    """The rows of slices `first <= i < end`, from each file."""

    def fetch(file: Blob, start: int, stop: int) -> bytes:
        if not start <= stop <= file.size:
            raise store.damaged(file)
        try:
            with store.reaching():
                data = store.fs.cat_file(store.locate(file.path), start=start, end=stop) if stop > start else b""
        except FileNotFoundError:
            raise store.damaged(file, "is missing") from None
        if len(data) != stop - start:
            raise store.damaged(file)
        return bytes(data)

    def read(sliced: Sliced) -> np.ndarray:
        header = fetch(sliced.file, first * _ENTRY_BYTES, (end + 1) * _ENTRY_BYTES)
        entries = np.frombuffer(header, "<u8").reshape(-1, 2).tolist()
        base = entries[0][0]
        data = memoryview(fetch(sliced.file, base, entries[-1][0]))
        for (start, expected), (stop, _) in pairwise(entries):
            if xxhash.xxh3_64_intdigest(data[start - base : stop - base], sliced.seed) != expected:
                raise store.damaged(sliced.file)
        return np.frombuffer(data, dtype)

    # Each new thread may get a malloc arena of its own, which keeps what it has freed. A disk needs no threads.
    if store.is_local:
        return list(map(read, files))
    with ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(read, files))

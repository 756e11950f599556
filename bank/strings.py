"""Arrow strings as NumPy bytes, for the passes that touch every byte of a corpus."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def string_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of large_string texts end to end, and the offset of each text followed by the total."""
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = texts.buffers()
    offsets = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def from_bytes(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def rows_with(marked_bytes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Which texts hold a marked byte. Quick when marks are rare."""
    return np.diff(np.searchsorted(np.flatnonzero(marked_bytes), offsets)) > 0


def flags(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def joined(texts: pa.Array, separator: str) -> pa.Array:
    """An array of one text."""
    together = pa.LargeListArray.from_arrays(np.array([0, len(texts)]), texts)
    return pc.binary_join(together, pa.scalar(separator, pa.large_string()))


def matches(texts: pa.Array, pattern: str, among: np.ndarray | None = None) -> np.ndarray:
    """With `among`, only those texts can match. If there are none, the pattern is not even compiled."""
    if among is None:
        return flags(pc.match_substring_regex(texts, pattern))
    found = among.copy()
    if among.any():
        found[among] = matches(texts.filter(among), pattern)
    return found


def rewrite(texts: pa.Array, chosen: np.ndarray, function: Callable[[str], str]) -> pa.Array:
    """Apply a Python function to the chosen texts only."""
    if not chosen.any():
        return texts
    changed = list(map(function, texts.filter(chosen).to_pylist()))
    return pc.replace_with_mask(texts, pa.array(chosen), pa.array(changed, pa.large_string()))

"""Finding close copies among texts, in time that grows with their length rather than with the number of pairs.

Texts are compared by their letters and digits, in lower case. Two are close copies if they share most of their runs of
four bytes, or if one is nearly all contained in the other. Only pairs that share some longer runs are compared.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.strings import flags, from_bytes, string_bytes
from sentbank.index.encoders.inputs import Texts, text_array

_RUN = 4
_SHARED = 0.6  # Of the runs that either text has.
_CONTAINED = 0.85  # Of the shorter text's runs.
_LEAST_CONTAINED_RUNS = 25
_MARK_BYTES = 12
_SHARED_MARKS = 0.25
# A stock phrase would pair everything with everything, so a mark leads only to the first few texts that have it.
_TEXTS_PER_MARK = 8
_BATCH = 16_384
_KEPT_BYTES = np.array([chr(byte).isalnum() or byte >= 128 for byte in range(256)])
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)
_FILTER_SHIFT = np.uint64(64 - 22)


class Originals:
    """Texts whose close copies are to be found. With `groups`, a copy must be in the same group as its original."""

    def __init__(self, texts: Texts, groups: np.ndarray | None = None) -> None:
        self._letters = _letters_and_digits(text_array(texts))
        self._groups = np.zeros(len(self._letters), np.int64) if groups is None else groups
        marks, owners = _marks(self._letters, self._groups)
        self._counts = np.bincount(owners, minlength=len(self._letters))
        order = np.argsort(marks, kind="stable")
        self._marks, self._owners = marks[order], owners[order]
        self._may_have = np.zeros(1 << (64 - int(_FILTER_SHIFT)), bool)
        self._may_have[marks >> _FILTER_SHIFT] = True

    def copied_by(self, texts: Texts) -> np.ndarray:
        """Which of these texts are close copies of an original."""
        texts, copies = text_array(texts), np.zeros(len(texts), bool)
        for start in range(0, len(texts) if len(self._letters) else 0, _BATCH):
            letters = _letters_and_digits(texts[start : start + _BATCH])
            rows, originals = self._suspects(letters, np.zeros(len(letters), np.int64))
            for row, text, original in zip(
                rows + start, *_strings(letters, rows, self._letters, originals), strict=True
            ):
                copies[row] = copies[row] or _are_close(text, original)
        return copies

    def repeats(self) -> np.ndarray:
        """Which originals are close copies of an earlier one that is not itself a repeat."""
        repeats = np.zeros(len(self._letters), bool)
        for start in range(0, len(repeats), _BATCH):
            rows, others = self._suspects(self._letters[start : start + _BATCH], self._groups[start : start + _BATCH])
            rows += start
            earlier = (others < rows) & (self._groups[rows] == self._groups[others])
            rows, others = rows[earlier], others[earlier]
            pairs = zip(
                rows.tolist(), others.tolist(), *_strings(self._letters, rows, self._letters, others), strict=True
            )
            for row, other, text, original in pairs:
                repeats[row] = repeats[row] or (not repeats[other] and _are_close(text, original))
        return repeats

    def _suspects(self, letters: pa.Array, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a text and an original that share enough marks, in the order of the texts."""
        marks, owners = _marks(letters, groups)
        counts = np.bincount(owners, minlength=len(letters))
        possible = np.flatnonzero(self._may_have[marks >> _FILTER_SHIFT])
        possible = possible[np.argsort(marks[possible])]  # In order, the searches stay in the processor's cache.
        marks, owners = marks[possible], owners[possible]
        first = np.searchsorted(self._marks, marks)
        spans = (np.searchsorted(self._marks, marks, "right") - first).clip(max=_TEXTS_PER_MARK)
        places = np.repeat(first - (np.cumsum(spans) - spans), spans) + np.arange(spans.sum())
        # The mark of a whole text is odd, and enough by itself.
        weights = np.where(self._marks[places] & np.uint64(1), np.inf, 1)
        pairs, which = np.unique(
            np.repeat(owners, spans) * len(self._letters) + self._owners[places], return_inverse=True
        )
        rows, originals = np.divmod(pairs, len(self._letters))
        enough = np.bincount(which, weights) >= _SHARED_MARKS * np.minimum(counts[rows], self._counts[originals])
        return rows[enough], originals[enough]


def _letters_and_digits(texts: pa.Array) -> pa.Array:
    """A text that has none stays as it is."""
    lower = pc.utf8_lower(texts)
    # The regular expression is many times slower than the table, so it sees only the texts that the table cannot do.
    foreign = pc.invert(pc.string_is_ascii(lower))
    cleaned = pc.replace_substring_regex(lower.filter(foreign), r"[^\pL\pN\pM\x00-\x7f]+", "")
    data, offsets = string_bytes(pc.replace_with_mask(lower, foreign, cleaned))
    kept = _KEPT_BYTES.take(data)
    letters = from_bytes(data[kept], offsets - np.searchsorted(np.flatnonzero(~kept), offsets))
    return pc.if_else(flags(pc.binary_length(letters)) > 0, letters, lower)


def _marks(letters: pa.Array, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of each whole text and of a quarter of its long runs, chosen by their content; and the text of each."""
    batches = [(np.empty(0, np.uint64), np.empty(0, np.int64))]
    for start in range(0, len(letters), _BATCH):
        data, offsets = string_bytes(letters[start : start + _BATCH])
        padded = np.concatenate([data, np.zeros(_MARK_BYTES, np.uint8)])
        words = np.ndarray(len(data) + 5, "<u8", padded, strides=(1,))
        places = np.flatnonzero(data * np.uint8(167) + padded[1 : len(data) + 1] * np.uint8(101) < 64)
        texts = np.arange(len(offsets) - 1)
        owners = np.repeat(texts, np.diff(np.searchsorted(places, offsets)))
        inside = places + _MARK_BYTES <= offsets[owners + 1]
        places, owners = places[inside], owners[inside]
        runs = words[places] * _MIXERS[0] + words[places + _MARK_BYTES - 8] * _MIXERS[1]
        wholes = np.array(list(map(hash, letters[start : start + _BATCH].to_pylist())), np.int64).view(np.uint64)
        owners = np.concatenate([owners, texts]) + start
        marks = np.concatenate([runs, wholes]) + groups[owners].astype(np.uint64) * _MIXERS[2]
        marks &= ~np.uint64(1)
        marks[len(runs) :] |= np.uint64(1)
        batches.append((marks, owners))
    marks, owners = map(np.concatenate, zip(*batches, strict=True))
    return marks, owners


def _strings(left: pa.Array, left_rows: np.ndarray, right: pa.Array, right_rows: np.ndarray) -> Iterator[list[bytes]]:
    for texts, rows in ((left, left_rows), (right, right_rows)):
        yield texts.take(rows).cast(pa.large_binary()).to_pylist()


def _are_close(one: bytes, other: bytes) -> bool:
    if one == other:
        return True
    runs, other_runs = _runs(one), _runs(other)
    shared, fewer = len(runs & other_runs), min(len(runs), len(other_runs))
    if fewer >= _LEAST_CONTAINED_RUNS and shared >= _CONTAINED * fewer:
        return True
    return shared > 0 and shared >= _SHARED * (len(runs) + len(other_runs) - shared)


@lru_cache(maxsize=1024)
def _runs(text: bytes) -> frozenset[bytes]:
    return frozenset(text[at : at + _RUN] for at in range(len(text) - _RUN + 1))

"""The 128-bit key that a sentence shares with its copies, and sorted arrays of keys."""

import unicodedata

import numpy as np
import pyarrow as pa
import xxhash

from sentbank.bank.strings import joined, rewrite, rows_with, string_bytes

KEY = np.dtype("S16")
KEYED_ID = np.dtype([("key", KEY), ("id", "<i8")])
# Keys fall evenly into this many slots by their first bits. A partition is a range of slots.
SLOTS = 1024
# By first byte, the length in UTF-8 of punctuation, symbols, Chinese, Japanese, full-width forms and emoji.
_OTHER_CHARACTER_BYTES = np.zeros(256, np.int64)
_OTHER_CHARACTER_BYTES[[0xC2, *range(0xE2, 0xEA), 0xEF, 0xF0]] = [2, *[3] * 9, 4]


def sentence_keys(sentences: pa.Array) -> np.ndarray:
    """Hash normalised sentences, ignoring case and any space that does not separate two words."""
    if not len(sentences):
        return np.empty(0, KEY)
    data, offsets = string_bytes(sentences)
    # Most text beyond ASCII is quotes and dashes, U+2000 to U+203F, which have no case.
    may_have_case = (data[:-1] >= 0xC2) & ((data[:-1] != 0xE2) | (data[1:] != 0x80))
    lines, _ = string_bytes(joined(rewrite(sentences, rows_with(may_have_case, offsets), _fold), "\n"))
    lines = lines + (lines - np.uint8(ord("A")) < 26).view(np.uint8) * np.uint8(ord("a") - ord("A"))
    in_word = _in_word(lines)
    # A normalised sentence has no NUL, so that can stand for the spaces to drop.
    lines[1:-1] *= ((lines[1:-1] != ord(" ")) | (in_word[:-2] & in_word[2:])).view(np.uint8)
    canonical = lines.tobytes().replace(b"\0", b"").split(b"\n")
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, canonical)), KEY)


def _in_word(data: np.ndarray) -> np.ndarray:
    """Whether each byte that starts or ends a character is of a digit, or a folded letter of a script with spaces."""
    in_word = (data - np.uint8(ord("a")) < 26) | (data - np.uint8(ord("0")) < 10) | (data >= 0x80)
    starts = np.flatnonzero(data >= 0xC2)
    lengths = _OTHER_CHARACTER_BYTES[data[starts]]
    others = lengths > 0
    in_word[starts[others]] = in_word[starts[others] + lengths[others] - 1] = False
    return in_word


def _fold(sentence: str) -> str:
    return unicodedata.normalize("NFC", sentence.casefold())


def unique_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`np.unique` with its index and inverse. Integers sort several times as fast as strings."""
    halves = np.ascontiguousarray(keys).view(">u8").reshape(-1, 2)
    order = np.argsort(halves[:, 0].astype(np.uint64))
    high, low = halves.take(order, axis=0).T
    starts = np.ones(len(keys), bool)
    starts[1:] = high[1:] != high[:-1]
    if (~starts[1:] & (low[1:] != low[:-1])).any():
        return np.unique(keys, return_index=True, return_inverse=True)
    first_rows = np.minimum.reduceat(order, np.flatnonzero(starts))
    inverse = np.empty(len(keys), np.int64)
    inverse[order] = np.cumsum(starts) - 1
    return keys[first_rows], first_rows, inverse


def slot_bounds(sorted_keys: np.ndarray) -> np.ndarray:
    """Where each slot starts among sorted keys, followed by their number."""
    first_bits = (np.arange(SLOTS) * (65_536 // SLOTS)).astype(">u2")
    return np.append(np.searchsorted(sorted_keys, first_bits.view("S2").astype(KEY)), len(sorted_keys))

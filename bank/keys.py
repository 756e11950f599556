"""The 128-bit key that a sentence shares with its copies, and sorted arrays of keys."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from sentbank.bank.strings import flags, rewrite, string_bytes

KEY = np.dtype("S16")
KEYED_ID = np.dtype([("key", KEY), ("id", "<i8")])
# Keys fall evenly into this many slots by their first bits. A partition is a range of slots.
SLOTS = 1024
_LOWER_CASE = bytes(range(256)).lower()
_DROP = 0
# By first byte, the length in UTF-8 of punctuation, symbols, Chinese, Japanese, full-width forms and emoji.
_OTHER_CHARACTER_BYTES = np.zeros(256, np.int64)
_OTHER_CHARACTER_BYTES[[0xC2, *range(0xE2, 0xEA), 0xEF, 0xF0]] = [2, *[3] * 9, 4]


def sentence_keys(sentences: pa.Array) -> np.ndarray:
    """Hash normalised sentences, ignoring case and any space that does not separate two words."""
    if not len(sentences):
        return np.empty(0, KEY)
    folded = rewrite(sentences, ~flags(pc.string_is_ascii(sentences)), _fold)
    data, offsets = string_bytes(folded)
    lines = np.insert(data, offsets[1:-1], ord("\n"))
    in_word = _in_word(lines)
    lines[1:-1][(lines[1:-1] == ord(" ")) & ~(in_word[:-2] & in_word[2:])] = _DROP
    canonical = lines.tobytes().translate(_LOWER_CASE, bytes([_DROP])).split(b"\n")
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, canonical)), KEY)


def _in_word(data: np.ndarray) -> np.ndarray:
    """Whether each byte that starts or ends a character belongs to a digit, or a letter of a script with spaces."""
    in_word = ((data | 0x20) - np.uint8(ord("a")) < 26) | (data - np.uint8(ord("0")) < 10) | (data >= 0x80)
    starts = np.flatnonzero(data >= 0xC2)
    lengths = _OTHER_CHARACTER_BYTES[data[starts]]
    others = lengths > 0
    in_word[starts[others]] = in_word[starts[others] + lengths[others] - 1] = False
    return in_word


def _fold(sentence: str) -> str:
    return unicodedata.normalize("NFC", sentence.casefold())


def slot_bounds(sorted_keys: np.ndarray) -> np.ndarray:
    """Where each slot starts among sorted keys, followed by their number."""
    first_bits = (np.arange(SLOTS) * (65_536 // SLOTS)).astype(">u2")
    return np.append(np.searchsorted(sorted_keys, first_bits.view("S2").astype(KEY)), len(sorted_keys))

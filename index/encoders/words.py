"""Cutting text into words that a tokenizer provably treats the same alone as in their sentence.

A word begins at a space that follows something other than white space. It is enough that no added token spans such a
place, that the normaliser works on either side of it independently, and that the pre-tokeniser always ends a piece
there, since the model then sees the same pieces.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from sentbank.bank.strings import from_bytes, string_bytes

_SPACE = ord(" ")
_WHITE_SPACE = [0x85, 0xA0, 0x1680, 0x180E, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]
# Unicode's Prepend class forms one grapheme with a following space, and SentencePiece normalises whole graphemes.
_PREPENDED = [
    *range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E, 0x110BD, 0x110CD, 0x111C2, 0x111C3, 0x113D1,
    0x1193F, 0x11941, 0x11A3A, *range(0x11A84, 0x11A8A), 0x11D46, 0x11F02,
]  # fmt: skip
# Whether a word may end in these two bytes. Other characters that end alike merely stay joined to the next word.
_MAY_END = np.ones((256, 256), bool)
_MAY_END[:, : _SPACE + 1] = False
_MAY_END[tuple(zip(*(chr(point).encode()[-2:] for point in _WHITE_SPACE + _PREPENDED), strict=True))] = False
# Each of these changes a character, or a grapheme, whatever is around it.
_LOCAL_NORMALISERS = {"BertNormalizer", "Lowercase", "StripAccents", "NFC", "NFD", "NFKC", "NFKD", "Precompiled"}


def split_words(texts: pa.LargeStringArray) -> tuple[pa.LargeStringArray, np.ndarray]:
    """All the words, sharing the texts' memory, and the position of each text's first word followed by the total."""
    data, offsets = string_bytes(texts)
    begins = np.empty(len(data) + 1, bool)
    np.equal(data, _SPACE, out=begins[:-1])
    # Few spaces follow anything but printable ASCII, so only those are looked up.
    doubtful = np.flatnonzero(begins[1:-1] & (data[:-1].view(np.int8) <= _SPACE)) + 1
    begins[doubtful] = _MAY_END[data[doubtful - 2], data[doubtful - 1]]
    begins[offsets] = True
    starts = np.flatnonzero(begins)
    return from_bytes(data, starts), np.searchsorted(starts, offsets)


def words_are_independent(tokenizer: Tokenizer) -> bool:
    normalisers = {step["type"] for step in _steps(tokenizer.normalizer, "normalizers")}
    splitters = _steps(tokenizer.pre_tokenizer, "pretokenizers")
    match splitters:
        case [{"type": "BertPreTokenizer" | "Whitespace" | "WhitespaceSplit"}, *rest]:
            # These drop white space, so it does not matter how much of it normalising leaves.
            ends_pieces = all(step["type"] == "Metaspace" and step["prepend_scheme"] == "always" for step in rest)
        case [{"type": "ByteLevel", "use_regex": True}]:
            # GPT-2's pattern takes a space only at the start of a piece or within a run of white space.
            ends_pieces = not normalisers and not any(token.rstrip for token in _added_tokens(tokenizer))
        case _:
            ends_pieces = False
    return (
        ends_pieces
        and normalisers <= _LOCAL_NORMALISERS
        and not getattr(tokenizer.model, "dropout", None)
        and all(
            token.content.isascii() and token.content.split() == [token.content] for token in _added_tokens(tokenizer)
        )
    )


def _added_tokens(tokenizer: Tokenizer) -> list[Any]:
    return list(tokenizer.get_added_tokens_decoder().values())


def _steps(component: Any, key: str) -> list[dict[str, Any]]:
    if component is None:
        return []
    state = json.loads(component.__getstate__())
    return list(state.get(key, [state]))

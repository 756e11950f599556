"""The CPU half of encoding: prompts, tokenising and truncation, which need no model in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.strings import from_bytes, string_bytes
from sentbank.index.encoders.spec import TOKENIZER_FILE, EncoderSpec
from sentbank.index.encoders.tokens import BatchTokenizer, Tokens

# Tokenizers read all of a text before they truncate it, so a huge one is cut first. Prose has 4 or 5 to a token.
_CHARACTERS_PER_TOKEN = 32
MAX_CHARACTERS = 100_000


@dataclass(frozen=True)
class RawTexts:
    """UTF-8 text end to end, for a model that does its own tokenising."""

    data: np.ndarray
    offsets: np.ndarray
    prompt: str

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray) -> "RawTexts":
        return RawTexts(*string_bytes(from_bytes(self.data, self.offsets).take(rows)), self.prompt)

    def to_list(self) -> list[str]:
        return list(from_bytes(self.data, self.offsets).to_pylist())


Texts: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray
Prepared: TypeAlias = Tokens | RawTexts


class Preparer:
    """Turns texts into what `Encoder.encode_prepared` takes: flat arrays, cheap to send to another process."""

    def __init__(self, folder: Path) -> None:
        self._spec = spec = EncoderSpec.read(folder)
        self._max_characters = spec.max_tokens * _CHARACTERS_PER_TOKEN or MAX_CHARACTERS
        self._tokenize = None if spec.kind == "transformer" else BatchTokenizer(folder / TOKENIZER_FILE)
        self._specials = self._tokenize.special_tokens() if self._tokenize and spec.kind != "static" else ([], [])

    def __call__(self, texts: Texts, *, as_query: bool = False) -> Prepared:
        array = shortened(text_array(texts), self._max_characters)
        prompt = self._spec.query_prompt if as_query else self._spec.document_prompt
        if self._tokenize is None:
            return RawTexts(*string_bytes(array), prompt)
        tokens = self._tokenize(pc.utf8_replace_slice(array, 0, 0, prompt) if prompt else array)
        before, after = self._specials
        if self._spec.max_tokens:
            tokens = tokens.truncated(self._spec.max_tokens - len(before) - len(after))
        return tokens.between(before, after)

    def text(self, prepared: Prepared, row: int) -> str:
        """One sentence as the model sees it, for a message."""
        if isinstance(prepared, RawTexts):
            return prepared.to_list()[row]
        assert self._tokenize is not None
        return str(self._tokenize.tokenizer.decode(prepared.take(np.array([row])).ids.tolist()))


def text_array(texts: Texts) -> pa.LargeStringArray:
    if isinstance(texts, pa.ChunkedArray):
        return texts.cast(pa.large_string()).combine_chunks()
    if isinstance(texts, pa.Array):
        return texts.cast(pa.large_string())
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError as error:
        raise SentbankError(f"The text {error.object[:80]!r} is not valid Unicode. Give it in UTF-8.") from None


def shortened(texts: pa.LargeStringArray, characters: int) -> pa.LargeStringArray:
    longest_bytes = np.diff(string_bytes(texts)[1]).max(initial=0)
    return pc.utf8_slice_codeunits(texts, 0, characters) if longest_bytes > characters else texts

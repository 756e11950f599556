"""Arrow text to flat token ids."""

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

_MAX_CACHED_WORDS = 1_000_000
# Looking words up costs a pass over the cache, which a few sentences do not repay.
_CACHED_WORDS_PER_SENTENCE = 200


@dataclass(frozen=True)
class Tokens:
    """Sentence i is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> "Tokens":
        return self._gather(self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows])

    def truncated(self, length: int) -> "Tokens":
        lengths = self.lengths
        return self._gather(self.offsets[:-1], lengths.clip(max=length)) if (lengths > length).any() else self

    def between(self, before: list[int], after: list[int]) -> "Tokens":
        """Each sentence with these ids around it."""
        if not before and not after:
            return self
        offsets = self.offsets + (len(before) + len(after)) * np.arange(len(self.offsets))
        places = np.hstack([offsets[:-1, None] + np.arange(len(before)), offsets[1:, None] + np.arange(-len(after), 0)])
        ids, is_content = np.empty(offsets[-1], np.int32), np.ones(offsets[-1], bool)
        ids[places], is_content[places] = before + after, False
        ids[is_content] = self.ids
        return Tokens(ids, offsets)

    def _gather(self, starts: np.ndarray, lengths: np.ndarray) -> "Tokens":
        offsets = np.append(0, lengths.cumsum())
        return Tokens(self.ids[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])], offsets)


class BatchTokenizer:
    """Tokenises each distinct word once, where that provably gives the tokenizer's own ids."""

    _words: pa.LargeStringArray
    _pieces: pa.LargeListArray

    def __init__(self, file: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(file))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.caches_words = _never_crosses_spaces(self.tokenizer)
        self._forget_words()

    def __call__(self, texts: pa.LargeStringArray) -> Tokens:
        if not self.caches_words or len(texts) * _CACHED_WORDS_PER_SENTENCE < len(self._words):
            pieces = self._tokenize(texts)
            return Tokens(pieces.values.to_numpy(), pieces.offsets.to_numpy())
        sentences = pc.split_pattern(texts, " ")
        words = sentences.values.dictionary_encode()
        pieces = self._look_up(words.dictionary).take(words.indices)
        return Tokens(pieces.values.to_numpy(), pieces.offsets.to_numpy()[sentences.offsets.to_numpy()])

    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that the model expects before and after a sentence."""
        probe = self.tokenizer.encode("a")
        content = [position for position, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: content[0]], probe.ids[content[-1] + 1 :]

    def _look_up(self, words: pa.LargeStringArray) -> pa.LargeListArray:
        if len(self._words) > _MAX_CACHED_WORDS:
            self._forget_words()
        # Hash the batch's words and stream the larger cache past them, not the other way round.
        found = pc.index_in(self._words, words).fill_null(-1).to_numpy()
        rows = np.full(len(words), -1)
        rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = len(self._words) + np.arange(len(new))
            new_words = words.take(new)
            self._words = pa.concat_arrays([self._words, new_words])
            self._pieces = pa.concat_arrays([self._pieces, self._tokenize(new_words)])
        return self._pieces.take(rows)

    def _forget_words(self) -> None:
        self._words = pa.array([], pa.large_string())
        self._pieces = pa.array([], pa.large_list(pa.int32()))

    def _tokenize(self, texts: pa.LargeStringArray) -> pa.LargeListArray:
        rows = [row.ids for row in self.tokenizer.encode_batch_fast(texts.to_pylist(), add_special_tokens=False)]
        offsets = np.cumsum([0, *map(len, rows)])
        return pa.LargeListArray.from_arrays(offsets, np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]))


def _never_crosses_spaces(tokenizer: Tokenizer) -> bool:
    """BERT's normaliser works a character at a time, and its pre-tokeniser ends a word at every space."""

    def kind(component: object) -> str | None:
        return None if component is None else str(json.loads(component.__getstate__())["type"])  # type: ignore[arg-type]

    return (
        kind(tokenizer.normalizer) in (None, "BertNormalizer")
        and kind(tokenizer.pre_tokenizer) == "BertPreTokenizer"
        and type(tokenizer.model).__name__ == "WordPiece"
        and all(
            token.content.isascii() and token.content.split() == [token.content]
            for token in tokenizer.get_added_tokens_decoder().values()
        )
    )

"""Arrow text to flat token ids."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from sentbank.bank.strings import string_bytes
from sentbank.index.encoders.wordpiece import AsciiWordPiece
from sentbank.index.encoders.words import split_words, words_are_independent

_MAX_CACHED_BYTES = 32 << 20
# Looking words up costs a pass over the cache, which a few words do not repay.
_CACHED_PER_WORD = 400
_LEAST_SENTENCES = 32
# Not by `pa.array`, which imports pandas.
_EMPTY_CACHE = pa.nulls(0, pa.large_string()), pa.nulls(0, pa.large_list(pa.int32()))
# Building the trie takes as long as tokenising this many words without it.
_TRIE_WORDS = 16_384
# Bytes of text handled at once: by arrays, and by the library, which needs about 100 bytes of memory for each.
_ARRAY_BYTES = 8 << 20
_LIBRARY_BYTES = 1 << 20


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

    def __init__(self, file: Path) -> None:
        self.tokenizer = Tokenizer.from_buffer(file.read_bytes())
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.caches_words = words_are_independent(self.tokenizer)
        self._cache, self._words_met = _EMPTY_CACHE, 0

    def __call__(self, texts: pa.LargeStringArray) -> Tokens:
        """Whole sentences, without special tokens."""
        by_words = self.caches_words and len(texts) >= _LEAST_SENTENCES
        pieces = _in_portions(self._by_words, texts, _ARRAY_BYTES) if by_words else self._by_library(texts)
        return Tokens(pieces.values.to_numpy(), pieces.offsets.to_numpy())

    @property
    def unknown_id(self) -> int | None:
        model = json.loads(self.tokenizer.model.__getstate__())
        unknown: int | None = (
            self.tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        )
        return unknown

    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that the model expects before and after a sentence."""
        probe = self.tokenizer.encode("a")
        content = [position for position, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return probe.ids[: content[0]], probe.ids[content[-1] + 1 :]

    def _by_words(self, texts: pa.LargeStringArray) -> pa.LargeListArray:
        words, firsts = split_words(texts)
        words = words.dictionary_encode()
        distinct, rows = words.dictionary, words.indices
        self._words_met += len(distinct)
        if self._words_met >= _TRIE_WORDS and self._trie:
            others = np.flatnonzero(~self._trie.covers(distinct))
            pieces = pa.concat_arrays([self._trie(distinct), self._by_cache(distinct.take(others))])
            places = np.arange(len(distinct))
            places[others] = len(distinct) + np.arange(len(others))
            pieces = pieces.take(places)
        else:
            pieces = self._by_cache(distinct)
        pieces = pieces.take(rows)
        return pa.LargeListArray.from_arrays(pieces.offsets.to_numpy()[firsts], pieces.values)

    @cached_property
    def _trie(self) -> AsciiWordPiece | None:
        return AsciiWordPiece(self.tokenizer) if AsciiWordPiece.imitates(self.tokenizer) else None

    def _by_cache(self, words: pa.LargeStringArray) -> pa.LargeListArray:
        known, pieces = self._cache
        if len(words) * _CACHED_PER_WORD < len(known):
            return self._by_library(words)
        # Hash the batch's words and stream the larger cache past them, not the other way round.
        found = pc.index_in(known, words).fill_null(-1).to_numpy()
        rows = np.full(len(words), -1)
        rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = len(known) + np.arange(len(new))
            new_words = words.take(new)
            known = pa.concat_arrays([known, new_words])
            pieces = pa.concat_arrays([pieces, self._by_library(new_words)])
            # One assignment, so that threads may share a tokenizer.
            self._cache = (known, pieces) if known.nbytes + pieces.nbytes <= _MAX_CACHED_BYTES else _EMPTY_CACHE
        return pieces.take(rows)

    def _by_library(self, texts: pa.LargeStringArray) -> pa.LargeListArray:
        def tokenize(portion: pa.LargeStringArray) -> pa.LargeListArray:
            rows = [row.ids for row in self.tokenizer.encode_batch_fast(portion.to_pylist(), add_special_tokens=False)]
            offsets = np.cumsum([0, *map(len, rows)])
            return pa.LargeListArray.from_arrays(offsets, np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]))

        return _in_portions(tokenize, texts, _LIBRARY_BYTES)


def _in_portions(
    tokenize: Callable[[pa.LargeStringArray], pa.LargeListArray], texts: pa.LargeStringArray, size: int
) -> pa.LargeListArray:
    """Tokenise about `size` bytes at a time, which bounds the memory in use."""
    offsets = string_bytes(texts)[1]
    if offsets[-1] <= size:
        return tokenize(texts)
    cuts = np.unique([*np.searchsorted(offsets, range(0, offsets[-1], size)), len(texts)]).tolist()
    return pa.concat_arrays([tokenize(texts[start:stop]) for start, stop in pairwise(cuts)])

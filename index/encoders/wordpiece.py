"""BERT's tokenizer for words of printable ASCII, on whole arrays.

Web text never stops bringing new words, and `tokenizers` takes as long over one as the rest of a static encoder takes
over two sentences. On such words BERT's normaliser at most lowers the case, and its pre-tokeniser sets every
punctuation mark apart, which leaves the longest-match search.
"""

import string

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from sentbank.bank.strings import matches, rows_with, string_bytes

_SPACE = ord(" ")
_ALPHANUMERIC = string.digits + string.ascii_letters
# States of the trie: where no token can follow, the start of a word, and the start of a piece within a word.
_DEAD, _FIRST, _LATER = range(3)


class AsciiWordPiece:
    @staticmethod
    def imitates(tokenizer: Tokenizer) -> bool:
        return (
            isinstance(tokenizer.model, models.WordPiece)
            and isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
            and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and bool(tokenizer.model.continuing_subword_prefix)
            and tokenizer.model.token_to_id(tokenizer.model.unk_token) is not None
        )

    def __init__(self, tokenizer: Tokenizer) -> None:
        model, vocabulary = tokenizer.model, tokenizer.get_vocab(with_added_tokens=False)
        self._unknown, self._longest = vocabulary[model.unk_token], model.max_input_chars_per_word
        added = [token.content.encode() for token in tokenizer.get_added_tokens_decoder().values()]
        self._added_starts = np.isin(
            np.arange(256), [ord(case(token[:1])) for token in added for case in (bytes.lower, bytes.upper)]
        )
        self._added = "|".join("".join(f"\\x{byte:02x}" for byte in token) for token in added)

        # Letters and digits are the trie's symbols, from 1. Symbol 0 leads nowhere, and ends each run of them.
        alphabet = _ALPHANUMERIC[:36] if tokenizer.normalizer.lowercase else _ALPHANUMERIC
        self._symbols = np.zeros(256, np.uint8)
        for character in _ALPHANUMERIC:
            self._symbols[ord(character)] = 1 + alphabet.index(
                character if character in alphabet else character.lower()
            )
        self._marks = np.array([vocabulary.get(chr(byte), self._unknown) for byte in range(128)], np.int32)

        states: dict[tuple[int, int], int] = {}
        endings = {}
        symbols = {character: 1 + place for place, character in enumerate(alphabet)}
        for token, token_id in vocabulary.items():
            piece = token.removeprefix(model.continuing_subword_prefix)
            if piece and symbols.keys() >= set(piece):
                state = _FIRST if piece == token else _LATER
                for character in piece:
                    state = states.setdefault((state, symbols[character]), _LATER + 1 + len(states))
                endings[state] = token_id
        self._next = np.full((_LATER + 1 + len(states), len(alphabet) + 1), _DEAD, np.int32)
        self._next[tuple(np.array(list(states), int).reshape(-1, 2).T)] = list(states.values())
        self._token_at = np.full(len(self._next), -1, np.int32)
        self._token_at[list(endings)] = list(endings.values())

    def covers(self, words: pa.LargeStringArray) -> np.ndarray:
        data, offsets = string_bytes(words)
        plain = ~rows_with((data < _SPACE) | (data > ord("~")), offsets)
        doubtful = np.flatnonzero(plain & rows_with(self._added_starts.take(data), offsets))
        plain[doubtful] = ~matches(words.take(doubtful), f"(?i){self._added}")
        return plain

    def __call__(self, words: pa.LargeStringArray) -> pa.LargeListArray:
        """The ids of each word. Those of a word that it does not cover mean nothing."""
        data, offsets = string_bytes(words)
        data, offsets = np.insert(data, offsets[1:], _SPACE), offsets + np.arange(len(offsets))
        symbols = self._symbols.take(data)
        # Each token's id is written at the place of its first character.
        ids = np.full(len(data), -1, np.int32)
        marks = np.flatnonzero((symbols == 0) & (data > _SPACE) & (data < 128))
        ids[marks] = self._marks.take(data[marks])
        starts, ends = np.flatnonzero(np.diff(symbols > 0, prepend=False)).reshape(-1, 2).T
        unknown = ends - starts > self._longest
        runs = np.flatnonzero(~unknown)
        places, root = starts[runs], _FIRST
        while len(runs):
            ids[places], lengths = self._longest_tokens(symbols, places, root)
            unknown[runs[lengths == 0]] = True
            places, root = places + lengths, _LATER
            going = np.flatnonzero((lengths > 0) & (symbols[places] > 0))
            runs, places = runs[going], places[going]
        if unknown.any():
            edges = np.zeros(len(data), np.int8)
            edges[starts[unknown]], edges[ends[unknown]] = 1, -1
            ids[edges.cumsum(dtype=np.int8) > 0] = -1
            ids[starts[unknown]] = self._unknown
        found = np.flatnonzero(ids >= 0)
        return pa.LargeListArray.from_arrays(np.searchsorted(found, offsets), ids[found])

    def _longest_tokens(self, symbols: np.ndarray, places: np.ndarray, root: int) -> tuple[np.ndarray, np.ndarray]:
        """The id and length of the longest token at each place; the length is 0 if there is none."""
        ids, lengths = np.full(len(places), -1, np.int32), np.zeros(len(places), np.int64)
        rows, states, length = np.arange(len(places)), np.full(len(places), root, np.int32), 0
        while len(rows):
            states = self._next.take(states * self._next.shape[1] + symbols[length:].take(places))
            length += 1
            alive = np.flatnonzero(states != _DEAD)
            rows, states, places = rows.take(alive), states.take(alive), places.take(alive)
            tokens = self._token_at.take(states)
            ending = np.flatnonzero(tokens >= 0)
            ended = rows.take(ending)
            ids[ended], lengths[ended] = tokens.take(ending), length
        return ids, lengths

"""The static encoder: a sentence is the sum of its tokens' rows in a table, plus the table's last row."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import sparse
from tokenizers import Tokenizer

from sentbank.bank.errors import SentbankError
from sentbank.bank.threads import cpu_threads
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.inputs import Texts
from sentbank.index.encoders.spec import TABLE_FILE, TOKENIZER_FILE, EncoderSpec
from sentbank.index.encoders.tokens import Tokens

# A token this frequent has half the weight of a rare one.
_HALF_WEIGHT_FREQUENCY = 5e-4
# Each distinct word of a batch is tokenised once, so larger batches are quicker.
_ROWS_A_THREAD = 65_536
_ROWS_IN_CACHE = 512


def zipf_frequencies(tokens: int) -> np.ndarray:
    """Vocabularies are roughly in order of frequency, so Zipf's law stands in for counts."""
    shares = 1 / np.arange(2, tokens + 2)
    return np.asarray(shares / shares.sum())


def rarity_weights(frequencies: np.ndarray) -> np.ndarray:
    return _HALF_WEIGHT_FREQUENCY / (_HALF_WEIGHT_FREQUENCY + frequencies)


def write_ready_table(name: str, folder: Path, tokenizer: Tokenizer, rows: np.ndarray, max_tokens: int) -> None:
    """Fill `folder` with the static encoder that sums somebody else's `rows`, one for each token."""
    peak = max(rows.max(), -rows.min())
    if not 0 < peak < np.inf:
        raise SentbankError(f"The encoder {name} has NaN or infinite numbers, or only zeros. Fetch or make it again.")
    # Scaled to fill float16's range. The last row is too small to matter, except to a text with no known token.
    table = np.full((len(rows) + 1, rows.shape[1]), 2**-14, np.float16)
    np.multiply(rows, 2**15 / peak, out=table[:-1])
    np.save(folder / TABLE_FILE, table)
    tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
    EncoderSpec(kind="static", dimensions=rows.shape[1], max_tokens=max_tokens).write(folder)


def token_counts(tokens: Tokens, table_rows: int) -> sparse.csr_array:
    """(sentences, table_rows), such that multiplying by the table gives the sentences' vectors."""
    ids = np.insert(tokens.ids, tokens.offsets[1:], table_rows - 1)
    offsets = tokens.offsets + np.arange(len(tokens.offsets))
    return sparse.csr_array((np.ones(len(ids), np.float32), ids, offsets), shape=(len(offsets) - 1, table_rows))


class StaticEncoder(Encoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.batch_rows = _ROWS_A_THREAD * cpu_threads()
        self._table = np.load(folder / TABLE_FILE).astype(np.float32)

    def encode(self, texts: Texts, *, as_query: bool = False) -> np.ndarray:
        if len(texts) <= _ROWS_A_THREAD:
            return super().encode(texts)
        vectors = np.empty((len(texts), self.spec.dimensions), np.float32)

        def fill(start: int) -> None:
            tokens = self.prepare(texts[start : start + _ROWS_A_THREAD])
            assert isinstance(tokens, Tokens)
            # A few at a time, so that the sums are still in the core's cache when they are scaled and copied.
            for first in range(0, len(tokens), _ROWS_IN_CACHE):
                offsets = tokens.offsets[first : first + _ROWS_IN_CACHE + 1]
                few = Tokens(tokens.ids[offsets[0] : offsets[-1]], offsets - offsets[0])
                vectors[start + first : start + first + len(few)] = self.encode_prepared(few)

        with ThreadPoolExecutor(cpu_threads()) as pool:
            list(pool.map(fill, range(0, len(texts), _ROWS_A_THREAD)))
        return vectors

    def _embed(self, prepared: Tokens) -> np.ndarray:
        return np.asarray(token_counts(prepared, len(self._table)) @ self._table)

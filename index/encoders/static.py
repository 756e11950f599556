"""The static encoder: a sentence is the sum of its tokens' rows in a table, plus the table's last row."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from sentbank.index.encoders.base import TABLE_FILE, TOKENIZER_FILE, Encoder, EncoderSpec
from sentbank.index.encoders.tokens import BatchTokenizer, Tokens


def token_counts(tokens: Tokens, table_rows: int) -> sparse.csr_array:
    """(sentences, table_rows), such that multiplying by the table gives the sentences' vectors."""
    ids = np.insert(tokens.ids, tokens.offsets[1:], table_rows - 1)
    offsets = tokens.offsets + np.arange(len(tokens.offsets))
    return sparse.csr_array((np.ones(len(ids), np.float32), ids, offsets), shape=(len(offsets) - 1, table_rows))


class StaticEncoder(Encoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(EncoderSpec.read(folder))
        self._tokenize = BatchTokenizer(folder / TOKENIZER_FILE)
        self._table = np.load(folder / TABLE_FILE).astype(np.float32)

    def _embed(self, texts: pa.LargeStringArray, prompt: str) -> np.ndarray:
        return np.asarray(token_counts(self._tokenize(texts), len(self._table)) @ self._table)

"""The static encoder: a sentence is the sum of its tokens' rows in a table, plus the table's last row."""

from pathlib import Path

import numpy as np
from scipy import sparse

from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.spec import TABLE_FILE
from sentbank.index.encoders.tokens import Tokens


def token_counts(tokens: Tokens, table_rows: int) -> sparse.csr_array:
    """(sentences, table_rows), such that multiplying by the table gives the sentences' vectors."""
    ids = np.insert(tokens.ids, tokens.offsets[1:], table_rows - 1)
    offsets = tokens.offsets + np.arange(len(tokens.offsets))
    return sparse.csr_array((np.ones(len(ids), np.float32), ids, offsets), shape=(len(offsets) - 1, table_rows))


class StaticEncoder(Encoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.batch_rows = 32_768
        self._table = np.load(folder / TABLE_FILE).astype(np.float32)

    def _embed(self, prepared: Tokens) -> np.ndarray:
        return np.asarray(token_counts(prepared, len(self._table)) @ self._table)

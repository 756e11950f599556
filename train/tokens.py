"""Tokenised texts, as the loops take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sentbank.train.batches import Ragged


class Tokens:
    """Padded on the right a batch at a time.

    An example has one output, or one at each of its `picks`. A batch then has `at`: the picks among its flat positions.
    """

    def __init__(
        self, ids: Sequence[Sequence[int]], pad_id: int, picks: Sequence[Sequence[int] | np.ndarray] | None = None
    ) -> None:
        self._ids = [np.asarray(row, np.int32) for row in ids]
        self._pad_id = pad_id
        self._picks = picks
        self.lengths = np.array([len(row) for row in ids])
        self.outputs = Ragged(np.ones(len(ids), int) if picks is None else np.array([len(row) for row in picks]))

    def batch(self, rows: np.ndarray) -> dict[str, Tensor]:
        lengths = self.lengths[rows]
        present = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(present.shape, self._pad_id, np.int64)
        ids[present] = np.concatenate([self._ids[row] for row in rows])
        batch = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(present).long()}
        if self._picks is not None:
            at = [np.asarray(self._picks[row], np.int64) + place * ids.shape[1] for place, row in enumerate(rows)]
            batch["at"] = torch.from_numpy(np.concatenate(at))
        return batch


def word_tokens(tokenizer: Any, texts: Sequence[str]) -> Tokens:
    """An output at the first token of every word. A long text becomes several examples, so that no word is lost."""
    encoded = tokenizer(
        list(texts),
        truncation=True,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        return_special_tokens_mask=True,
    )
    first_windows = np.searchsorted(encoded["overflow_to_sample_mapping"], np.arange(len(texts) + 1))
    picks: list[list[int]] = [[] for _ in encoded.input_ids]
    for text, first, end in zip(texts, first_windows, first_windows[1:], strict=False):
        tokens = [
            (window, position, stop)
            for window in range(first, end)
            for position, (_, stop) in enumerate(encoded["offset_mapping"][window])
            if not encoded["special_tokens_mask"][window][position]
        ] or [(first, 0, 0)]
        word_starts = np.cumsum([0, *(len(word) + 1 for word in text.split(" ")[:-1])])
        # A word that the tokenizer drops, such as a control character, borrows a neighbour's token.
        for token in np.searchsorted([stop for *_, stop in tokens[:-1]], word_starts, side="right"):
            window, position, _ = tokens[token]
            picks[window].append(position)
    windows = [window for window, picked in enumerate(picks) if picked]
    return Tokens([encoded.input_ids[row] for row in windows], tokenizer.pad_token_id, [picks[row] for row in windows])

"""Batches of examples of about the same length, so that little work is spent on padding."""

import numpy as np

# Sorting within pools, not the whole epoch, lets an example meet other companions in each epoch.
_BATCHES_PER_POOL = 32
# On a CPU, going through the weights once more takes about as long as this many tokens.
_TOKENS_A_PASS_COSTS = 64


def training_batches(lengths: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One epoch: every row once, in shuffled batches whose sizes differ by at most one."""
    batches = np.array_split(rng.permutation(len(lengths)), -(-len(lengths) // batch_size))
    # A pool that held a whole small training set would make the same batches every time.
    per_pool = int(np.clip(len(batches) // 2, 1, _BATCHES_PER_POOL))
    by_length = []
    for first in range(0, len(batches), per_pool):
        pooled = batches[first : first + per_pool]
        rows = np.concatenate(pooled)
        by_length += np.array_split(rows[np.argsort(lengths[rows], kind="stable")], len(pooled))
    return [by_length[position] for position in rng.permutation(len(by_length))]


def without_much_padding(rows: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """A batch in pieces of like length, where that saves more than the further passes cost."""
    rows = rows[np.argsort(lengths[rows], kind="stable")]
    saved = np.arange(1, len(rows) + 1) * (lengths[rows[-1]] - lengths[rows])
    if saved.max() <= _TOKENS_A_PASS_COSTS:
        return [rows]
    return [piece for half in np.split(rows, [saved.argmax() + 1]) for piece in without_much_padding(half, lengths)]


def inference_batches(lengths: np.ndarray, max_tokens: int) -> list[np.ndarray]:
    """Every row once, in batches of at most `max_tokens` with padding, unless one row is longer than that."""
    longest_first = np.argsort(-lengths, kind="stable")
    batches = []
    start = 0
    while start < len(lengths):
        size = max(1, max_tokens // max(1, lengths[longest_first[start]]))
        batches.append(longest_first[start : start + size])
        start += size
    # Mixing long and short batches keeps the estimate of time left steady.
    return [batches[position] for position in np.random.default_rng(0).permutation(len(batches))]


class Ragged:
    """Where each example's rows are in an array that has `counts` rows for each, in order."""

    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts
        self.starts = np.cumsum(counts) - counts

    def __getitem__(self, examples: np.ndarray) -> np.ndarray:
        counts = self.counts[examples]
        return np.repeat(self.starts[examples] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, self.starts[1:])

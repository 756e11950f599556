"""Which retrieved sentences the teacher labels, and which of those the student learns from."""

from collections.abc import Sequence

import numpy as np

_LENGTH_BANDS = 5
# There is one gold example for about every ten model-labelled sentences.
_GOLD_SHARE = 0.1


def match_lengths(found: Sequence[str], examples: Sequence[str], count: int) -> np.ndarray:
    """The ascending rows of at most `count` sentences of `found` (best first) that are as long as the examples.

    Class means lie nearest to long sentences, which cost more to label and look less like the task.
    """
    example_lengths = [len(text) for text in examples]
    edges = np.quantile(example_lengths, np.linspace(0, 1, _LENGTH_BANDS + 1))
    edges[[0, -1]] += (-0.5, 0.5)
    # The two outer bands, shorter and longer than every example, have no share: they only make up the numbers.
    shares = np.bincount(np.digitize(example_lengths, edges), minlength=len(edges) + 1) / len(examples)
    bands = np.digitize([len(text) for text in found], edges)
    turn = np.full(len(found), np.inf)
    for band in np.flatnonzero(shares):
        rows = np.flatnonzero(bands == band)
        turn[rows] = np.arange(1, len(rows) + 1) / shares[band]
    return np.sort(np.argsort(turn, kind="stable")[:count])


def most_confident(probabilities: np.ndarray, gold_counts: np.ndarray, count: int) -> np.ndarray:
    """The ascending rows of the surest predictions of each class: `count` in all, in the ratio of `gold_counts`.

    A class that is predicted too seldom gives what it has. No sentence is kept for a class that it was not given.
    """
    quotas = np.diff(np.round(np.cumsum(gold_counts) * count / gold_counts.sum()), prepend=0).astype(int)
    surest_first = np.argsort(-probabilities.max(axis=1), kind="stable")
    predicted = probabilities.argmax(axis=1)[surest_first]
    return np.sort(np.concatenate([surest_first[predicted == label][:quota] for label, quota in enumerate(quotas)]))


def gold_repeats(gold_counts: np.ndarray, kept_counts: np.ndarray) -> np.ndarray:
    """How often the student sees each class's gold examples in an epoch.

    They also fill the place of a class that the bank is short of, which the student would otherwise forget.
    """
    kept_per_gold = kept_counts / gold_counts
    return np.maximum(1, np.round((1 + _GOLD_SHARE) * kept_per_gold.max() - kept_per_gold)).astype(int)

"""Which of the sentences that the teacher labelled the student learns from."""

import numpy as np

from sentbank.train.batches import Ragged

# There is one gold example for about every ten model-labelled sentences.
_GOLD_SHARE = 0.1
_LEAST_OF_ITS_DUE = 0.25


def group_probabilities(probabilities: np.ndarray, places: Ragged, tagging: bool) -> np.ndarray:
    """(sentences, groups). Groups are the classes; or in tagging, sentences without an entity and with one.

    A tagged sentence is as sure as its words are on average.
    """
    if not tagging:
        return probabilities
    has_entity = np.logical_or.reduceat(probabilities.argmax(axis=1) > 0, places.starts)
    sureness = np.add.reduceat(probabilities.max(axis=1), places.starts) / places.counts
    return np.eye(2)[has_entity.astype(int)] * sureness[:, None]


def most_confident(probabilities: np.ndarray, ratio: np.ndarray, count: int) -> np.ndarray:
    """The ascending rows of the surest predictions of each group: `count` in all, in the given ratio.

    A group that is predicted too seldom gives what it has. No sentence is kept for a group that it was not given.
    """
    quotas = np.diff(np.round(np.cumsum(ratio) * count / ratio.sum()), prepend=0).astype(int)
    surest_first = np.argsort(-probabilities.max(axis=1), kind="stable")
    predicted = probabilities.argmax(axis=1)[surest_first]
    return np.sort(np.concatenate([surest_first[predicted == label][:quota] for label, quota in enumerate(quotas)]))


def gold_repeats(gold_counts: np.ndarray, kept_counts: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """How often the student sees each group's gold examples in an epoch.

    They also stand in for a group that the bank is short of, which the student would otherwise not learn.
    """
    missing = np.maximum(0, _LEAST_OF_ITS_DUE * kept_counts.sum() * ratio / ratio.sum() - kept_counts)
    repeats = _GOLD_SHARE * kept_counts.sum() / gold_counts.sum() + missing / np.maximum(1, gold_counts)
    return np.maximum(1, np.round(repeats)).astype(int)

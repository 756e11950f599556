"""Which of the sentences that the teacher labelled the student learns from."""

import numpy as np

from sentbank.train.batches import Ragged

# There is one gold example for about every ten model-labelled sentences.
_GOLD_SHARE = 0.1


def group_probabilities(probabilities: np.ndarray, places: Ragged, tagging: bool) -> np.ndarray:
    """(sentences, groups). Groups are the classes; or in tagging, sentences without an entity and with one.

    A tagged sentence is as sure as its words are on average.
    """
    if not tagging:
        return probabilities
    has_entity = np.logical_or.reduceat(probabilities.argmax(axis=1) > 0, places.starts)
    sureness = np.add.reduceat(probabilities.max(axis=1), places.starts) / places.counts
    return np.eye(2)[has_entity.astype(int)] * sureness[:, None]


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
    kept_per_gold = kept_counts / np.maximum(1, gold_counts)
    return np.maximum(1, np.round((1 + _GOLD_SHARE) * kept_per_gold.max() - kept_per_gold)).astype(int)

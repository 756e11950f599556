"""Structural correspondence learning: the linear control for pivots."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from sentbank.train.methods.pivots import WORD, Pivots

_SHARED_DIMENSIONS = 50
_MAX_FEATURES = 50_000


def linear_controls(
    source: list[str], labels: list[int], target: list[str], pivots: Pivots, scored: list[str]
) -> dict[str, np.ndarray]:
    """Log-probabilities for `scored` from words and word pairs: alone, and with the directions that foretell pivots."""
    counter = CountVectorizer(tokenizer=WORD.findall, token_pattern=None, binary=True, ngram_range=(1, 2))
    counter.set_params(max_features=_MAX_FEATURES, dtype=np.float64)
    both = counter.fit_transform(source + target).tocsc()
    names = counter.get_feature_names_out()
    is_pivot = np.array([name in pivots.votes for name in names])
    is_clue = np.array([pivots.votes.keys().isdisjoint(name.split(" ")) for name in names])
    weights = Ridge(alpha=10).fit(both[:, is_clue], both[:, is_pivot].toarray()).coef_
    directions = np.linalg.svd(np.atleast_2d(weights), full_matrices=False)[2][:_SHARED_DIMENSIONS].T

    def widened(words: sparse.sparray) -> sparse.sparray:
        return sparse.hstack([words, words[:, is_clue] @ directions])

    learnt, asked = both[: len(source)], counter.transform(scored)
    return {
        name: LogisticRegression(max_iter=1000).fit(features(learnt), labels).predict_log_proba(features(asked))
        for name, features in (("bag of words", sparse.csr_array), ("SCL", widened))
    }

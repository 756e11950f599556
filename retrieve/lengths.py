"""Choosing sentences that are as long as a task's. Class means lie nearest to long ones, which look less like it."""

import numpy as np

_BANDS = 5


def match_lengths(found: np.ndarray, examples: np.ndarray, count: int) -> np.ndarray:
    """The ascending rows of at most `count` of the lengths `found` (best first), spread as those of `examples` are."""
    edges = np.quantile(examples, np.linspace(0, 1, _BANDS + 1))
    edges[[0, -1]] += (-0.5, 0.5)
    # The two outer bands, shorter and longer than every example, have no share: they only make up the numbers.
    shares = np.bincount(np.digitize(examples, edges), minlength=len(edges) + 1) / len(examples)
    bands = np.digitize(found, edges)
    turn = np.full(len(found), np.inf)
    for band in np.flatnonzero(shares):
        rows = np.flatnonzero(bands == band)
        turn[rows] = np.arange(1, len(rows) + 1) / shares[band]
    return np.sort(np.argsort(turn, kind="stable")[:count])

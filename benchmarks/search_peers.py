"""What the peers of the search benchmark share. It needs only NumPy, so that any environment can import it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

TARGET = 0.9


def recall(truth: np.ndarray, found: Sequence[np.ndarray]) -> float:
    return float(np.mean([np.isin(true, ids).mean() for true, ids in zip(truth, found, strict=True)]))


def fewest_probes(run: Callable[[int], dict], lists: int) -> dict | None:
    """The trial with the fewest probes, to within a tenth, whose `recall` reaches the target, if any does."""
    low, high, best = lists / 32, lists, None
    while high / low > 1.12:
        middle = round(math.sqrt(low * high))
        if (trial := run(middle))["recall"] >= TARGET:
            high, best = middle, trial
        else:
            low = middle
    best = best or run(lists)
    return best if best["recall"] >= TARGET else None

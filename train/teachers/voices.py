"""The arithmetic of a teacher. A voice is one opinion, as logits: a probe's, or a model's own.

Voices are arrays of (answers, voices, classes).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_RIDGE = 1.0
_PULL_ON_WEIGHTS = 4.0
_PULL_ON_BIAS = 1.0


@dataclass(frozen=True)
class Probes:
    """Turns a reader's rows into voices that are centred, and all about as loud."""

    widths: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray  # (states, classes)
    voice_centre: np.ndarray
    loudness: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        blocks = _blocks((rows[:, : len(self.centre)] - self.centre) / self.scale, self.widths)
        weights = np.split(self.weights, np.cumsum(self.widths))
        probed = [block @ weight for block, weight in zip(blocks, weights, strict=False)]
        voices = np.hstack([*probed, rows[:, len(self.centre) :]]).reshape(len(rows), -1, self.weights.shape[1])
        return (_centred(voices) - self.voice_centre) / self.loudness


def fit_probes(rows: np.ndarray, widths: Sequence[int], targets: np.ndarray) -> tuple[Probes, np.ndarray]:
    """Ridge regressions, and the voices for the examples themselves, each as if it had been left out."""
    states, classes = rows[:, : sum(widths)].astype(np.float64), targets.shape[1]
    centre, scale = states.mean(axis=0), states.std(axis=0) + 1e-6
    wanted = targets - targets.mean(axis=0)
    weights, left_out = [np.zeros((0, classes))], []
    for block in _blocks((states - centre) / scale, widths):
        solved = np.linalg.solve(block.T @ block + _RIDGE * np.eye(block.shape[1]), block.T)
        weights.append(solved @ wanted)
        leverage = np.einsum("ij,ji->i", block, solved)[:, None] + 1 / len(block)
        left_out.append(wanted - (wanted - block @ weights[-1]) / np.maximum(1e-6, 1 - leverage))
    voices = _centred(np.hstack([*left_out, rows[:, sum(widths) :]]).reshape(len(rows), -1, classes))
    voice_centre = voices.mean(axis=0)
    loudness = np.sqrt(((voices - voice_centre) ** 2).mean(axis=(0, 2)))[:, None] + 1e-9
    probes = Probes(np.array(widths, int), centre, scale, np.concatenate(weights), voice_centre, loudness)
    return probes, (voices - voice_centre) / loudness


@dataclass(frozen=True)
class Mix:
    weights: np.ndarray  # One for each voice, and never negative.
    bias: np.ndarray  # One for each class.

    def __call__(self, voices: np.ndarray) -> np.ndarray:
        return np.einsum("avc,v->ac", voices, self.weights) + self.bias

    def calibrated(self, voices: np.ndarray, labels: Sequence[int]) -> "Mix":
        """The mix near this one under which the labels are likeliest. More labels take it further."""
        start, count = np.concatenate([self.weights, self.bias]), len(self.weights)
        pull = np.repeat([_PULL_ON_WEIGHTS, _PULL_ON_BIAS], [count, len(self.bias)])
        targets = np.eye(len(self.bias))[labels]

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(Mix(values[:count], values[count:])(voices), axis=1)
            errors, moved = np.exp(logs) - targets, values - start
            slope = np.concatenate([np.einsum("avc,ac->v", voices, errors), errors.sum(axis=0)])
            return pull @ moved**2 - np.sum(logs * targets), slope + 2 * pull * moved

        values = minimize(cost, start, jac=True, bounds=[(0, None)] * count + [(None, None)] * len(self.bias)).x
        return Mix(values[:count], values[count:])


def _blocks(states: np.ndarray, widths: Sequence[int] | np.ndarray) -> list[np.ndarray]:
    """Each probe's standardised states, within the unit ball, so that an odd text cannot shout."""
    blocks = np.split(states, np.cumsum(widths, dtype=int), axis=1)[:-1]
    return [block / np.maximum(block.shape[1] ** 0.5, np.linalg.norm(block, axis=1, keepdims=True)) for block in blocks]


def _centred(voices: np.ndarray) -> np.ndarray:
    return voices - voices.mean(axis=2, keepdims=True)

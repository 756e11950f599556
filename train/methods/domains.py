"""What the methods of adaptation work on: any torch model that gives features and logits, and any inputs for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sentbank.train.batches import Ragged
from sentbank.train.loop import Batch, Inputs, infer
from sentbank.train.team import Team

# A module whose forward takes a batch as keywords and returns (features, logits), each with a row for each output.
Learner = nn.Module


@dataclass(frozen=True)
class Domains:
    """`inputs` holds the labelled source examples, then any labelled target ones, then the unlabelled target ones."""

    inputs: Inputs
    targets: np.ndarray  # (labelled examples, classes), one-hot.
    labelled_in_target: int = 0

    @property
    def labelled(self) -> np.ndarray:
        return np.arange(len(self.targets))

    @property
    def unlabelled(self) -> np.ndarray:
        return np.arange(len(self.targets), len(self.inputs.lengths))

    @property
    def in_target(self) -> np.ndarray:
        """For every example, whether it is of the target domain."""
        return np.arange(len(self.inputs.lengths)) >= len(self.targets) - self.labelled_in_target

    def evenly(self, rng: np.random.Generator) -> np.ndarray:
        """Every example, with those of the smaller domain repeated until they are half."""
        sides = [rng.permutation(np.flatnonzero(self.in_target == side)) for side in (False, True)]
        return np.concatenate([np.resize(rows, max(map(len, sides))) for rows in sides])

    @property
    def padded_targets(self) -> np.ndarray:
        """With rows of zeros, which cost nothing under cross-entropy, for the unlabelled examples."""
        return np.pad(self.targets, [(0, len(self.unlabelled)), (0, 0)]).astype(np.float32)


class Subset:
    """Some rows of other inputs. Each batch also has its rows of the `extra` arrays, which go by the others' rows."""

    def __init__(self, inputs: Inputs, rows: np.ndarray, **extra: np.ndarray) -> None:
        self._inputs = inputs
        self._rows = rows
        self._extra = extra
        self.lengths = inputs.lengths[rows]
        self.outputs = Ragged(inputs.outputs.counts[rows])

    def batch(self, rows: np.ndarray) -> Batch:
        rows = self._rows[rows]
        return self._inputs.batch(rows) | {name: torch.as_tensor(array[rows]) for name, array in self._extra.items()}


class Reading(NamedTuple):
    features: np.ndarray
    logits: np.ndarray


class Output(nn.Module):
    """A learner as the loops want it, with one tensor for its output: by default the logits."""

    def __init__(self, learner: Learner, pick: Callable[[Tensor, Tensor], Tensor] = lambda _, logits: logits) -> None:
        super().__init__()
        self.learner = learner
        self._pick = pick

    def forward(self, **batch: Tensor) -> Tensor:
        return self._pick(*self.learner(**batch))


def read(learner: Learner, inputs: Inputs, rows: np.ndarray, team: Team, description: str | None = None) -> Reading:
    both = infer(Output(learner, lambda *parts: torch.cat(parts, dim=1)), Subset(inputs, rows), team, description)
    features, logits = np.split(both, [feature_width(learner, inputs, team)], axis=1)
    return Reading(features, logits)


def feature_width(learner: Learner, inputs: Inputs, team: Team) -> int:
    first = Subset(inputs, np.zeros(1, int))
    return infer(Output(learner, lambda features, _: features), first, team.alone()).shape[1]

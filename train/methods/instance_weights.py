"""DaMSTF's instance weights: an example gains weight if a step on it would lower the loss on trusted examples."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, jvp
from torch.nn.attention import SDPBackend, sdpa_kernel

from sentbank.train.batches import Ragged, training_batches
from sentbank.train.loop import Batch, Inputs, on_device, soft_cross_entropy
from sentbank.train.methods.domains import Reading
from sentbank.train.team import Team

_STEPS_A_BATCH = 5
_STEP_SIZE = 0.1
_BATCH_SIZE = 32
_META_BATCH_SIZE = 100


class Labelled(NamedTuple):
    batch: Batch
    targets: Tensor


def weight_gradient(module: nn.Module, train: Labelled, meta: Labelled, weights: Tensor, rate: float) -> Tensor:
    """The gradient in `weights` of the loss on `meta`, after one step of SGD on `train` weighted by their sigmoids.

    It is exact, and needs no second derivative: each example's gradient meets the meta-gradient in one forward pass.
    """

    def losses(parameters: dict[str, Tensor], examples: Labelled) -> Tensor:
        return soft_cross_entropy(functional_call(module, parameters, (), examples.batch), examples.targets)

    now = {name: parameter.detach() for name, parameter in module.named_parameters() if parameter.requires_grad}
    shares = weights.sigmoid()
    with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have no forward-mode derivative.
        step = grad(lambda parameters: (shares * losses(parameters, train)).mean())(now)
        later = {name: now[name] - rate * step[name] for name in now}
        wanted = grad(lambda parameters: losses(parameters, meta).mean())(later)
        agreement = jvp(lambda parameters: losses(parameters, train), (now,), (wanted,))[1]
    return (-rate / len(weights) * shares * (1 - shares) * agreement).detach()


def learn_weights(
    module: nn.Module,
    inputs: Inputs,
    targets: np.ndarray,
    rows: np.ndarray,
    meta_rows: np.ndarray,
    weights: np.ndarray,
    rate: float,
    rng: np.random.Generator,
    team: Team,
) -> np.ndarray:
    """`weights`, one logit for each example of `inputs`, after a pass over `rows`. The team shares the batches."""

    def labelled(rows: np.ndarray) -> Labelled:
        return Labelled(on_device(inputs.batch(rows), team), torch.as_tensor(targets[rows], device=team.device))

    module.to(team.device).eval()
    moves = np.zeros_like(weights)
    for number, places in enumerate(training_batches(inputs.lengths[rows], _BATCH_SIZE, rng)):
        batch, meta_batch = rows[places], rng.permutation(meta_rows)[:_META_BATCH_SIZE]
        if number % team.size == team.rank:
            train, meta = labelled(batch), labelled(meta_batch)
            learnt = torch.tensor(weights[batch], device=team.device)
            for _ in range(_STEPS_A_BATCH):
                slope = weight_gradient(module, train, meta, learnt, rate)
                learnt -= _STEP_SIZE * nn.functional.normalize(slope, dim=0, eps=1e-30)
            moves[batch] = learnt.cpu().numpy() - weights[batch]
    return weights + np.sum(team.gather(moves), axis=0)


class CachedHead(nn.Module):
    """A model's head over its cached features, as a correction to the logits that it gave. It is its own `Inputs`."""

    def __init__(self, reading: Reading) -> None:
        super().__init__()
        # What all examples have in common would make the gradients of a whole class agree, right or wrong.
        features = reading.features - reading.features.mean(axis=0)
        # So would the few directions that training has stretched, which are damped by the root of their spread.
        variances, directions = np.linalg.eigh(features.T @ features)
        features = features @ (directions / (variances + 1e-6 * variances[-1] + 1e-30) ** 0.25)
        self._features = torch.from_numpy(features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9))
        self._logits = torch.from_numpy(reading.logits)
        self.correction = nn.Parameter(torch.zeros(features.shape[1], reading.logits.shape[1]))
        self.lengths = np.zeros(len(features), int)
        self.outputs = Ragged(np.ones(len(features), int))

    def batch(self, rows: np.ndarray) -> Batch:
        return {"features": self._features[rows], "logits": self._logits[rows]}

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits + features @ self.correction

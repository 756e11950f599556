"""Making a model's features alike in both domains, against a discriminator: DANN, and DaMSTF's adversarial phase."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from sentbank.train.loop import Judge, Schedule, fit, soft_cross_entropy
from sentbank.train.methods.domains import Domains, Learner, Subset, feature_width
from sentbank.train.results import Checks
from sentbank.train.team import Team

_DISCRIMINATOR_RATE = 1e-3
_DANN_CONFUSION = 0.1
_PHASE_DISCRIMINATOR_STEPS = 5
_PHASE_BATCHES = 25
_PHASE_RATE = 0.4  # Of the schedule's, as in the paper.


class _Adversarial(nn.Module):
    """Trains a discriminator on each batch, then gives each example's logits and the discriminator's loss on it."""

    def __init__(self, learner: Learner, domains: Domains, steps: int, seed: int, team: Team) -> None:
        super().__init__()
        self.learner = learner
        width = feature_width(learner, domains.inputs, team)
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 2)).to(team.device)
        # In a tuple, it is out of sight of the loop's optimiser, which wants the opposite.
        self._discriminator = network, torch.optim.Adam(network.parameters(), _DISCRIMINATOR_RATE, fused=True)
        self._steps = steps

    def forward(self, in_target: Tensor, **batch: Tensor) -> Tensor:
        features, logits = self.learner(**batch)
        network, optimizer = self._discriminator

        def losses(features: Tensor) -> Tensor:
            # Autocast would keep using its first copy of the weights while they change.
            with torch.autocast(features.device.type, enabled=False):
                return nn.functional.cross_entropy(network(features.float()), in_target.long(), reduction="none")

        for _ in range(self._steps):
            optimizer.zero_grad()
            losses(features.detach()).mean().backward()
            optimizer.step()
        return torch.cat([logits.float(), losses(features)[:, None]], dim=1)


def dann(learner: Learner, domains: Domains, schedule: Schedule, team: Team, judge: Judge | None = None) -> Checks:
    """Learn the labels while raising the discriminator's loss."""
    rows = domains.evenly(np.random.default_rng(schedule.seed))
    targets = domains.padded_targets[rows]
    return fit(
        _Adversarial(learner, domains, 1, schedule.seed, team),
        _mixed(domains, rows),
        targets * (len(rows) / targets.any(axis=1).sum()),
        replace(schedule, whole_batches=True),
        team,
        "Training against a discriminator",
        loss=lambda output, targets: soft_cross_entropy(output[:, :-1], targets) - _DANN_CONFUSION * output[:, -1],
        judge=judge,
    )


def adversarial_phase(learner: Learner, domains: Domains, schedule: Schedule, team: Team) -> None:
    """A few steps that only raise the discriminator's loss."""
    rng = np.random.default_rng(schedule.seed)
    rows = rng.permutation(domains.evenly(rng))[: _PHASE_BATCHES * schedule.batch_size]
    fit(
        _Adversarial(learner, domains, _PHASE_DISCRIMINATOR_STEPS, schedule.seed, team),
        _mixed(domains, rows),
        np.zeros(len(rows)),
        replace(schedule, epochs=1, learning_rate=_PHASE_RATE * schedule.learning_rate, whole_batches=True),
        team,
        "Aligning the domains",
        loss=lambda output, _: -output[:, -1],
    )


def _mixed(domains: Domains, rows: np.ndarray) -> Subset:
    inputs = Subset(domains.inputs, rows, in_target=domains.in_target)
    # Domains often differ in length, so batches by length would show the discriminator one domain at a time.
    inputs.lengths = np.zeros_like(inputs.lengths)
    return inputs

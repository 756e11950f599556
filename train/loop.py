"""The one training loop and the one inference loop, for any torch module that maps a batch to a tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sentbank.train.batches import Ragged, inference_batches, training_batches, without_much_padding
from sentbank.train.checkpoints import State
from sentbank.train.results import Check, Checks
from sentbank.train.team import Team

_WARM_UP_SHARE = 0.1
_INFERENCE_TOKENS = {"cpu": 1024, "cuda": 32_768}

# A module's keyword arguments: tensors, or further batches.
Batch = dict[str, Any]
# The module's present score on the dev examples, and its loss.
Judge = Callable[[], tuple[float, float]]


class Inputs(Protocol):
    @property
    def lengths(self) -> np.ndarray:
        """The size of each example, in tokens or the like."""

    @property
    def outputs(self) -> Ragged:
        """Each example's rows among the module's outputs, and so among the targets."""

    def batch(self, rows: np.ndarray) -> Batch:
        """What the module takes for these examples."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    learning_rate: float
    epochs: int
    batch_size: int  # Over the whole team, so that the number of workers does not change the recipe.
    seed: int
    checks: int = 4
    whole_batches: bool = False  # For a loss that compares the examples of a batch, which must then stay together.


def soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """One loss per row. Against probabilities, it has the gradient of KL(targets || prediction)."""
    return nn.functional.cross_entropy(logits.float(), targets, reduction="none")


def given_losses(losses: Tensor, targets: Tensor) -> Tensor:
    """For a module whose outputs are its losses."""
    return losses


def fit(
    module: nn.Module,
    inputs: Inputs,
    targets: np.ndarray,
    schedule: Schedule,
    team: Team,
    description: str | None = None,
    *,
    loss: Callable[[Tensor, Tensor], Tensor] = soft_cross_entropy,
    judge: Judge | None = None,
) -> Checks:
    """Train in place. A `judge` is asked `schedule.checks` times, evenly, and the weights it likes best are kept."""
    rng = np.random.default_rng(schedule.seed)
    batches = [
        rows for _ in range(schedule.epochs) for rows in training_batches(inputs.lengths, schedule.batch_size, rng)
    ]
    checked_steps = {math.ceil(len(batches) * (part + 1) / schedule.checks) for part in range(schedule.checks)}
    training = _Training(module.to(team.device), team)
    if team.checkpoints and (saved := team.checkpoints.start_loop()):
        training.restore(saved)
        team.tell(f"Resuming at step {training.steps:,} of {len(batches):,}")
    replica = DistributedDataParallel(module, find_unused_parameters=True) if team.size > 1 else module
    progress = team.progress(description, sum(map(len, batches[training.steps :])))
    # Members must make equally many passes, and on a GPU padding costs less than a pass.
    in_pieces = team.size == 1 and team.device.type == "cpu" and not schedule.whole_batches

    for rows in batches[training.steps :]:
        # Seeded by the step, so that a resumed loop draws the dropout that an unbroken one does.
        torch.manual_seed(hash((schedule.seed, training.steps, team.rank)))
        share = rows[team.rank :: team.size]
        # Gradients are averaged over members. One left without rows must still take part, or the others would hang.
        weight = team.size / inputs.outputs.counts[rows].sum() if len(share) else 0.0
        share = share if len(share) else rows[:1]
        replica.train()
        for piece in without_much_padding(share, inputs.lengths) if in_pieces else [share]:
            with team.autocast():
                output = replica(**on_device(inputs.batch(piece), team))
            losses = loss(output, torch.as_tensor(targets[inputs.outputs[piece]], device=team.device))
            training.scaler.scale(losses.sum() * weight).backward()
        training.step(schedule.learning_rate * _warm_up_then_decay(training.steps, len(batches)))
        if judge and training.steps in checked_steps:
            score, dev_loss = judge()
            training.note(Check(learning_rate=schedule.learning_rate, step=training.steps, score=score, loss=dev_loss))
        saver = team.checkpoints if team.rank == 0 else None
        if saver and (saver.is_due or (saver.exists and training.steps == len(batches))):
            saver.save(*training.state())
        progress.advance(len(rows))
    module.load_state_dict(training.best, strict=False)
    return training.checks


def infer(module: nn.Module, inputs: Inputs, team: Team, description: str | None = None) -> np.ndarray:
    """The float32 outputs for one or more examples, in order. Members split the work, and each gets it all."""
    module.to(team.device).eval()
    batches = inference_batches(inputs.lengths, _INFERENCE_TOKENS[team.device.type])
    progress = team.progress(description, len(inputs.lengths))
    outputs = []
    # One autocast block for all batches, so that the weights are converted once.
    with torch.no_grad(), team.autocast():
        for first in range(0, len(batches), team.size):
            dealt = batches[first : first + team.size]
            if team.rank < len(dealt):
                rows = dealt[team.rank]
                output = module(**on_device(inputs.batch(rows), team))
                outputs.append((inputs.outputs[rows], output.float().cpu().numpy()))
            progress.advance(sum(map(len, dealt)))
    all_rows, values = zip(*(output for member in team.gather(outputs) for output in member), strict=True)
    return np.concatenate(values)[np.argsort(np.concatenate(all_rows))]


def on_device(batch: Batch, team: Team) -> Batch:
    return {
        name: on_device(value, team) if isinstance(value, dict) else value.to(team.device)
        for name, value in batch.items()
    }


def trained_weights(module: nn.Module) -> dict[str, Tensor]:
    """A copy of all that training may change."""
    frozen = {name for name, weight in module.named_parameters(remove_duplicate=False) if not weight.requires_grad}
    return {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items() if name not in frozen}


class _Training:
    """All that a loop carries from step to step."""

    def __init__(self, module: nn.Module, team: Team) -> None:
        self._module = module
        self._trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        for parameter in self._trained:  # The fused optimiser takes restored moments to be laid out as their weights.
            parameter.data = parameter.data.contiguous()
        self._optimizer = torch.optim.AdamW(self._trained, weight_decay=0.01, fused=True)
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=team.half_precision() == torch.float16)
        self.steps = 0
        self.checks = Checks()
        self.best: dict[str, Tensor] = {}

    def step(self, learning_rate: float) -> None:
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self.scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._trained, 1.0, foreach=True)
        self.scaler.step(self._optimizer)
        self.scaler.update()
        self._optimizer.zero_grad()
        self.steps += 1

    def note(self, check: Check) -> None:
        self.checks = Checks(tried=(*self.checks.tried, check))
        if self.checks.chosen is self.checks.tried[-1]:
            self.best = trained_weights(self._module)

    def state(self) -> State:
        moments = {str(number): named for number, named in self._optimizer.state_dict()["state"].items()}
        notes = {"steps": self.steps, "checks": self.checks.model_dump(), "scaler": self.scaler.state_dict()}
        return {"weights": trained_weights(self._module), "best": self.best, **moments}, notes

    def restore(self, state: State) -> None:
        groups, notes = state
        self._module.load_state_dict(groups.pop("weights"), strict=False)
        self.best = groups.pop("best", {})
        moments = {int(number): named for number, named in groups.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        if notes["scaler"]:
            self.scaler.load_state_dict(notes["scaler"])
        self.steps, self.checks = notes["steps"], Checks(**notes["checks"])


def _warm_up_then_decay(step: int, steps: int) -> float:
    warm_up = math.ceil(steps * _WARM_UP_SHARE)
    return min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))

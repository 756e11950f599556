"""The one training loop and the one inference loop, for any torch module that maps a batch to a tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sentbank.train.batches import inference_batches, training_batches, without_much_padding
from sentbank.train.team import Team

_WARM_UP_SHARE = 0.1
_INFERENCE_TOKENS = {"cpu": 1024, "cuda": 32_768}


class Inputs(Protocol):
    @property
    def lengths(self) -> np.ndarray:
        """The size of each example, in tokens or the like."""

    def batch(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The module's keyword arguments for these examples."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    learning_rate: float
    epochs: int
    batch_size: int  # Over the whole team, so that the number of workers does not change the recipe.
    seed: int
    checks: int = 4


def soft_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """One loss per example. Against probabilities, it has the gradient of KL(targets || prediction)."""
    return nn.functional.cross_entropy(logits.float(), targets, reduction="none")


def fit(
    module: nn.Module,
    inputs: Inputs,
    targets: np.ndarray,
    schedule: Schedule,
    team: Team,
    description: str | None = None,
    *,
    loss: Callable[[Tensor, Tensor], Tensor] = soft_cross_entropy,
    check: Callable[[int], object] = lambda step: None,
) -> None:
    """Train in place. `check` is called with the step number `schedule.checks` times, evenly, the last at the end."""
    torch.manual_seed(schedule.seed + team.rank)
    rng = np.random.default_rng(schedule.seed)
    batches = [
        rows for _ in range(schedule.epochs) for rows in training_batches(inputs.lengths, schedule.batch_size, rng)
    ]
    checked_steps = {math.ceil(len(batches) * (part + 1) / schedule.checks) for part in range(schedule.checks)}

    module.to(team.device)
    replica = DistributedDataParallel(module, find_unused_parameters=True) if team.size > 1 else module
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=schedule.learning_rate, weight_decay=0.01, fused=True)
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _warm_up_then_decay(step, len(batches)))
    scaler = torch.amp.GradScaler(team.device.type, enabled=team.half_precision() == torch.float16)
    progress = team.progress(description, sum(map(len, batches)))

    for step, rows in enumerate(batches, start=1):
        share = rows[team.rank :: team.size]
        # Gradients are averaged over members. One left without rows must still take part, or the others would hang.
        weight = team.size / len(rows) if len(share) else 0.0
        share = share if len(share) else rows[:1]
        replica.train()
        # Members must make equally many passes, and on a GPU padding costs less than a pass.
        is_alone_on_a_cpu = team.size == 1 and team.device.type == "cpu"
        for piece in without_much_padding(share, inputs.lengths) if is_alone_on_a_cpu else [share]:
            with team.autocast():
                output = replica(**_on_device(inputs.batch(piece), team))
            losses = loss(output, torch.as_tensor(targets[piece], device=team.device))
            scaler.scale(losses.sum() * weight).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        rate.step()
        if step in checked_steps:
            check(step)
        progress.advance(len(rows))


def infer(module: nn.Module, inputs: Inputs, team: Team, description: str | None = None) -> np.ndarray:
    """The float32 output for each of one or more examples, in order. Members split the work, and each gets it all."""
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
                outputs.append((rows, module(**_on_device(inputs.batch(rows), team)).float().cpu().numpy()))
            progress.advance(sum(map(len, dealt)))
    all_rows, values = zip(*(output for member in team.gather(outputs) for output in member), strict=True)
    return np.concatenate(values)[np.argsort(np.concatenate(all_rows))]


def _on_device(batch: dict[str, Tensor], team: Team) -> dict[str, Tensor]:
    return {name: tensor.to(team.device) for name, tensor in batch.items()}


def _warm_up_then_decay(step: int, steps: int) -> float:
    warm_up = math.ceil(steps * _WARM_UP_SHARE)
    return min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))

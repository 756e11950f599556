"""Fine-tuning a classifier, and keeping the learning rate and checkpoint that do best on the dev examples."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import log_softmax
from torch import Tensor

from sentbank.train.loop import Schedule, fit
from sentbank.train.models import Classifier, TextModel
from sentbank.train.plan import Plan
from sentbank.train.results import Check, Checks
from sentbank.train.team import Team

_MAX_EPOCHS = 20


def usual_learning_rate(model: TextModel) -> float:
    """Wider networks need smaller steps: 1e-4 for MiniLM, 5e-5 for BERT-base."""
    return 1e-4 * 384 / model.network.config.hidden_size


def usual_epochs(examples: int, at_thousand: int) -> int:
    """Fewer examples than a thousand need more passes to make enough steps, and more need fewer."""
    return int(np.clip(round(at_thousand * math.sqrt(1000 / examples)), at_thousand // 2, _MAX_EPOCHS))


def mean_loss(logits: np.ndarray, labels: Sequence[int]) -> float:
    return float(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())


def fine_tune(
    model: Classifier,
    texts: Sequence[str],
    targets: np.ndarray,
    schedules: Sequence[Schedule],
    plan: Plan,
    team: Team,
    description: str,
) -> Checks:
    """Train from the same start once per schedule, and leave the best weights in `model`.

    Without dev examples there is no choosing: the result is the end of the first schedule.
    """
    tokens = model.tokenize(texts)
    if not plan.dev_texts:
        fit(model, tokens, targets, schedules[0], team, description)
        return Checks(tried=[], chosen=None)

    start = best_weights = _copy_weights(model)
    tried: list[Check] = []

    def best() -> Check:
        return max(tried, key=lambda check: (check.accuracy, -check.loss))

    def check(learning_rate: float, step: int) -> None:
        nonlocal best_weights
        logits = model.logits(plan.dev_texts, team)
        accuracy = float(np.mean(logits.argmax(axis=1) == plan.dev_labels))
        loss = mean_loss(logits, plan.dev_labels)
        tried.append(Check(learning_rate=learning_rate, step=step, accuracy=accuracy, loss=loss))
        if best() is tried[-1]:
            best_weights = _copy_weights(model)

    for number, schedule in enumerate(schedules, start=1):
        model.load_state_dict(start)
        title = f"{description} ({number}/{len(schedules)})" if len(schedules) > 1 else description
        fit(model, tokens, targets, schedule, team, title, check=partial(check, schedule.learning_rate))
    model.load_state_dict(best_weights)
    return Checks(tried=tried, chosen=best())


def _copy_weights(model: Classifier) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}

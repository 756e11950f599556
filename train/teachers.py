"""The teacher: a weighted blend of models, each of which gives logits for texts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from scipy.optimize import minimize

from sentbank.train.cloze import ClozeClassifier
from sentbank.train.loop import Schedule, fit
from sentbank.train.plan import Plan
from sentbank.train.results import LOGITS, WEIGHTS
from sentbank.train.team import Team
from sentbank.train.tuning import mean_loss, usual_epochs, usual_learning_rate

_CLOZE_FILE = "cloze.safetensors"
# Both members fit the gold examples perfectly and so are too sure. Dev examples pull the weights away from these.
_USUAL_WEIGHTS = {"cloze": 0.5, "baseline": 0.25}
_PULL_TO_USUAL = 4.0
_MIN_WEIGHT = 0.01


class Teacher(Protocol):
    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        """(texts, classes), the same on every member of the team."""


@dataclass(frozen=True)
class Blend:
    members: dict[str, Teacher]
    weights: dict[str, float]

    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        return _blend(_ask_each(self.members, texts, team, description), self.weights)


def train_teacher(plan: Plan, baseline: Teacher, team: Team, folder: Path) -> None:
    """Write to `folder` what `open_teacher` needs, and the teacher's logits for the scored texts."""
    members = {"baseline": baseline}
    if plan.teacher != plan.student:
        members["cloze"] = cloze = _train_cloze(plan, team)
        cloze.save_changes(folder / _CLOZE_FILE)
    logits = _ask_each(members, plan.dev_texts + plan.scored_texts, team, "Scoring the teacher")
    dev_count = len(plan.dev_texts)
    weights = fit_weights({name: rows[:dev_count] for name, rows in logits.items()}, plan.dev_labels)
    (folder / WEIGHTS).write_text(json.dumps(weights))
    np.save(folder / LOGITS, _blend(logits, weights)[dev_count:])


def open_teacher(plan: Plan, baseline: Teacher, folder: Path) -> Teacher:
    members = {"baseline": baseline}
    weights = json.loads((folder / WEIGHTS).read_text())
    if "cloze" in weights:
        members["cloze"] = cloze = ClozeClassifier(plan.teacher, len(plan.classes), plan.settings.max_tokens)
        cloze.load_changes(folder / _CLOZE_FILE)
    return Blend(members, weights)


def fit_weights(logits: dict[str, np.ndarray], labels: Sequence[int]) -> dict[str, float]:
    """The weights under which the labels are likeliest. They favour the better member, and calibrate the blend."""
    usual = np.array([_USUAL_WEIGHTS[name] for name in logits])

    def named(weights: np.ndarray) -> dict[str, float]:
        return dict(zip(logits, weights.tolist(), strict=True))

    def cost(weights: np.ndarray) -> float:
        surprise = len(labels) * mean_loss(_blend(logits, named(weights)), labels)
        return surprise + _PULL_TO_USUAL * float(np.sum((weights - usual) ** 2))

    return named(minimize(cost, usual, bounds=[(_MIN_WEIGHT, None)] * len(usual)).x if labels else usual)


def _train_cloze(plan: Plan, team: Team) -> ClozeClassifier:
    team.tell(f"Loading the teacher, {plan.teacher.name}")
    cloze = ClozeClassifier(plan.teacher, len(plan.classes), plan.settings.max_tokens)
    cloze.fit_head(plan.gold_texts, np.array(plan.gold_labels), team, "Fitting the teacher's head")
    # Starting from a fitted head, fine-tuning is stable even with a handful of labels.
    schedule = Schedule(
        learning_rate=0.2 * usual_learning_rate(cloze),
        epochs=min(5, usual_epochs(len(plan.gold_texts), at_thousand=4)),
        batch_size=16,
        seed=plan.settings.seed,
    )
    fit(cloze, cloze.tokenize(plan.gold_texts), plan.gold_targets, schedule, team, "Fine-tuning the teacher")
    return cloze


def _ask_each(
    members: dict[str, Teacher], texts: Sequence[str], team: Team, description: str | None
) -> dict[str, np.ndarray]:
    return {
        name: member.logits(texts, team, description and f"{description} ({name})") for name, member in members.items()
    }


def _blend(logits: dict[str, np.ndarray], weights: dict[str, float]) -> np.ndarray:
    return np.sum([weights[name] * rows.astype(np.float64) for name, rows in logits.items()], axis=0)

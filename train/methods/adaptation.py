"""The methods of adaptation, applied to a run's Hugging Face student."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from sentbank.bank.errors import SentbankError
from sentbank.train.methods.adversary import dann
from sentbank.train.methods.correspondence import linear_controls
from sentbank.train.methods.cross_view import cross_view, token_views
from sentbank.train.methods.damstf import damstf
from sentbank.train.methods.domains import Domains
from sentbank.train.methods.lesson import Lesson
from sentbank.train.methods.pivots import find_pivots, train_with_pivots
from sentbank.train.models import Predictor
from sentbank.train.results import CONTROLS, INSIGHTS, Band, Checks, Insights
from sentbank.train.tuning import dev_judge, fresh_model, gold_epochs, lean_on_dev

_DAMSTF_ROUNDS = 2
# The baseline has converged, so it goes on with smaller steps than it began with.
_CONTINUING_RATE = 0.5
_CONFIDENCE_BANDS = 5
_PIVOT_EPOCHS = 3
_MASKED_PER_LABELLED = 3


class WithFeatures(nn.Module):
    """A `Learner` whose features are what the model's head reads."""

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.model = model

    def forward(self, **batch: Any) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with self.model.head.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
            logits = self.model(**batch)
        return seen[0].flatten(0, 1)[batch["at"]] if self.model.tagging else seen[0], logits


def with_dann(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, team, model = lesson.plan, lesson.team, lesson.open_baseline()
    schedule = lesson.schedule(model, epochs=1, rate=_CONTINUING_RATE)
    checks = dann(WithFeatures(model), _domains(lesson, model), schedule, team, dev_judge(model, plan, team))
    return lean_on_dev(model, plan, team), checks


def with_damstf(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, team, model = lesson.plan, lesson.team, lesson.open_baseline()
    adapted = damstf(
        WithFeatures(model),
        _domains(lesson, model),
        lesson.schedule(model, epochs=_DAMSTF_ROUNDS, rate=_CONTINUING_RATE),
        team,
        dev_judge(model, plan, team),
        without=plan.settings.without,
        full_gradient=plan.settings.meta_gradient == "full",
    )
    is_weighed = ~np.isnan(adapted.weights)
    bands = _bands(adapted.probabilities[is_weighed].max(axis=1), adapted.weights[is_weighed])
    (lesson.folder / INSIGHTS).write_text(Insights(weights=bands).model_dump_json())
    return lean_on_dev(model, plan, team), adapted.checks


def with_pivots(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, team, gold = lesson.plan, lesson.team, lesson.plan.gold
    pivots = find_pivots(gold.texts, gold.targets, plan.candidates)
    if not pivots.votes:
        raise SentbankError(
            "No word both marks a class and occurs three times in each domain. Give more text, or another --method."
        )
    listed = dict(zip(plan.classes, pivots.by_class, strict=True))
    (lesson.folder / INSIGHTS).write_text(Insights(pivots=listed).model_dump_json())
    controls: dict[str, Any] = linear_controls(gold.texts, gold.labels, plan.candidates, pivots, plan.scored_texts)
    np.savez(lesson.folder / CONTROLS, **controls)
    model = fresh_model(plan.student, plan)
    texts, epochs = gold.texts + plan.candidates, min(gold_epochs(plan), _PIVOT_EPOCHS)
    # The labels get as many passes as the baseline gives them, and are not drowned by the masked texts.
    repeats = max(round(gold_epochs(plan) / epochs), round(len(texts) / len(gold) / _MASKED_PER_LABELLED))
    checks = train_with_pivots(
        WithFeatures(model),
        model.tokenize,
        gold.texts * repeats,
        np.tile(gold.targets, (repeats, 1)),
        pivots.mask(texts, model.tokenizer.mask_token or model.tokenizer.unk_token),
        lesson.schedule(model, epochs),
        team,
        dev_judge(model, plan, team),
        joint=plan.settings.method == "pivots",
    )
    return lean_on_dev(model, plan, team), checks


def with_cross_view(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, team, model = lesson.plan, lesson.team, lesson.open_baseline()
    tokenizer = model.tokenizer
    checks = cross_view(
        WithFeatures(model),
        model.tokenize(plan.gold.texts + plan.candidates),
        plan.gold.targets,
        token_views(tokenizer.unk_token_id if tokenizer.mask_token is None else tokenizer.mask_token_id, plan.tagging),
        replace(lesson.schedule(model, epochs=1), whole_batches=True),
        team,
        dev_judge(model, plan, team),
    )
    return lean_on_dev(model, plan, team), checks


def _domains(lesson: Lesson, model: Predictor) -> Domains:
    plan = lesson.plan
    return Domains(model.tokenize(plan.gold.texts + plan.candidates), plan.gold.targets, plan.gold_in_target)


def _bands(confidence: np.ndarray, weights: np.ndarray) -> list[Band]:
    """Bands of equal size: a trained model is sure of nearly everything, so bands of equal width would be empty."""
    return [
        Band(
            lowest=confidence[rows[0]],
            highest=confidence[rows[-1]],
            examples=len(rows),
            weights=np.quantile(weights[rows], [0.05, 0.25, 0.5, 0.75, 0.95]).tolist(),
        )
        for rows in np.array_split(np.argsort(confidence), _CONFIDENCE_BANDS)
        if len(rows)
    ]

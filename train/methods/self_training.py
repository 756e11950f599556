"""SentAugment's student: a fresh model learns the teacher's labels for retrieved text, and the gold labels."""

from functools import partial

import numpy as np

from sentbank.train.methods.lesson import Lesson
from sentbank.train.models import Predictor, switch_off_dropout
from sentbank.train.results import KEPT, Checks
from sentbank.train.scoring import Answers, answer_places
from sentbank.train.selection import gold_repeats, group_probabilities, most_confident
from sentbank.train.tuning import fine_tune, fresh_model, gold_epochs, usual_epochs

# With this many there is so much to learn that the student needs as many passes as the baseline makes.
_MANY_LABELS = 1000


def self_training(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, settings = lesson.plan, lesson.plan.settings
    probabilities = lesson.read_labels()
    places = answer_places(plan.candidates, plan.tagging)
    groups = group_probabilities(probabilities, places, plan.tagging)
    gold_groups = _groups(plan.gold)
    count = partial(np.bincount, minlength=groups.shape[1])
    # Shots are drawn evenly, so dev examples know the true ratio better.
    ratio = count(_groups(plan.dev)) + 1 if settings.shots and plan.dev else count(gold_groups)

    # The sentences that the teacher doubts teach the most, so by default none is dropped.
    kept = np.arange(len(groups))
    if settings.keep < 1:
        kept = most_confident(groups, ratio, round(settings.keep * len(groups)))
    np.save(lesson.folder / KEPT, kept)
    repeats = gold_repeats(count(gold_groups), count(groups[kept].argmax(axis=1)), ratio)
    gold = np.repeat(np.arange(len(plan.gold)), repeats[gold_groups])

    model, taught = fresh_model(plan.student, plan), probabilities[places[kept]]
    if settings.labels == "hard":
        taught = np.eye(len(plan.classes))[taught.argmax(axis=1)]
    else:
        switch_off_dropout(model)  # Against soft labels it costs a quarter of the time, and gains nothing.
    texts = [plan.candidates[row] for row in kept] + [plan.gold.texts[row] for row in gold]
    targets = np.concatenate([taught, plan.gold.targets[plan.gold.places[gold]]], dtype=np.float32)
    least_epochs = gold_epochs(plan) if len(plan.gold) >= _MANY_LABELS else 1
    schedule = lesson.schedule(model, max(least_epochs, usual_epochs(len(texts), at_thousand=3)))
    return model, fine_tune(model, texts, targets, [schedule], plan, lesson.team, "Training the student")


def _groups(answers: Answers) -> np.ndarray:
    return group_probabilities(answers.targets, answers.places, answers.tagging).argmax(axis=1)

"""SentAugment's student: a fresh model learns the teacher's labels for retrieved text, and the gold labels."""

import numpy as np

from sentbank.train.batches import Ragged
from sentbank.train.findings import candidate_probabilities
from sentbank.train.methods.lesson import Lesson
from sentbank.train.models import Predictor
from sentbank.train.results import KEPT, Checks
from sentbank.train.scoring import answer_counts
from sentbank.train.selection import gold_repeats, group_probabilities, most_confident
from sentbank.train.tuning import fine_tune, fresh_model


def self_training(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, settings = lesson.plan, lesson.plan.settings
    probabilities = candidate_probabilities(plan, lesson.run)
    places, gold_places = (Ragged(answer_counts(texts, plan.tagging)) for texts in (plan.candidates, plan.gold.texts))
    groups = group_probabilities(probabilities, places, plan.tagging)
    gold_groups = group_probabilities(plan.gold.targets, gold_places, plan.tagging).argmax(axis=1)
    gold_counts = np.bincount(gold_groups, minlength=groups.shape[1])

    kept = most_confident(groups, gold_counts, round(settings.keep * len(groups)))
    np.save(lesson.folder / KEPT, kept)
    kept_counts = np.bincount(groups[kept].argmax(axis=1), minlength=groups.shape[1])
    gold = np.repeat(np.arange(len(plan.gold)), gold_repeats(gold_counts, kept_counts)[gold_groups])

    taught = probabilities[places[kept]]
    if settings.labels == "hard":
        taught = np.eye(len(plan.classes))[taught.argmax(axis=1)]
    texts = [plan.candidates[row] for row in kept] + [plan.gold.texts[row] for row in gold]
    targets = np.concatenate([taught, plan.gold.targets[gold_places[gold]]], dtype=np.float32)
    model = fresh_model(plan.student, plan)
    schedule = lesson.schedule(model, len(texts))
    return model, fine_tune(model, texts, targets, [schedule], plan, lesson.team, "Training the student")

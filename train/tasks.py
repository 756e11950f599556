"""Dividing labelled files into examples to learn from, to choose with and to score on."""

from dataclasses import dataclass

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.urls import public_name
from sentbank.train.examples import Examples, read_examples
from sentbank.train.results import Split
from sentbank.train.scoring import Answers
from sentbank.train.settings import TrainSettings
from sentbank.train.tags import tag_set
from sentbank.train.texts import read_target

# More rows than this, all labelled differently, suggest a column of ids or measurements.
_MAX_ONE_SHOT_CLASSES = 50
_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT = 500
# With a test file, a dev set only chooses, and one smaller than this is not worth the labels that it takes.
_MIN_USEFUL_DEV = 50


@dataclass(frozen=True)
class Task:
    classes: list[str]
    gold: Examples
    gold_in_target: int  # How many of the last gold examples are of the target domain.
    target: list[str]
    dev: Examples  # May be empty.
    scored: Examples
    split: Split  # Where `scored` comes from. Unless that is "test", it is `dev` again.

    def answers(self, examples: Examples) -> Answers:
        ids = {name: position for position, name in enumerate(self.classes)}
        return Answers(self.classes, examples.tagging, examples.texts, [ids[label] for label in examples.answers])


def load_tasks(settings: TrainSettings) -> dict[int, Task]:
    """The division that each seed makes."""

    def read(url: str) -> Examples:
        return read_examples(url, text_column=settings.text_column, label_column=settings.label_column)

    train, name = read(settings.train), public_name(settings.train)
    classes = tag_set(train.answers) if train.tagging else sorted(set(train.labels))
    if train.tagging and settings.method not in ("self-training", "masked-lm", "cvt"):
        raise SentbankError(f"--method {settings.method} classifies sentences. For tagging, use self-training or cvt.")
    if len(classes) < 2:
        raise SentbankError(f"{name} has only the class {classes[0]!r}. Training needs at least two.")
    if len(classes) == len(train) > _MAX_ONE_SHOT_CLASSES:
        raise SentbankError(
            f"Every row of {name} has a different label. Name the column of classes with --label-column."
        )

    def read_with_known_labels(url: str) -> Examples:
        examples = read(url)
        if examples.tagging != train.tagging:
            raise SentbankError(f"Only one of {name} and {public_name(url)} is a CoNLL file. Give files of one task.")
        if unseen := sorted(set(examples.answers) - set(classes)):
            raise SentbankError(
                f"{public_name(url)} has the label {unseen[0]!r}, which {name} lacks (it has {', '.join(classes[:10])}"
                f"{', …' if len(classes) > 10 else ''}). Correct the label, or add training examples of it."
            )
        return examples

    dev = read_with_known_labels(settings.dev) if settings.dev else None
    test = read_with_known_labels(settings.test) if settings.test else None
    few = read_with_known_labels(settings.target_labels) if settings.target_labels else train.take([])
    target = read_target(settings.target, settings.text_column) if settings.target else list(dict.fromkeys(few.texts))
    split: Split = "test" if test else "dev" if dev else "held-out"

    def divide(rng: np.random.Generator) -> Task:
        gold, spare = _draw_shots(train, settings.shots, rng)
        gold, tuned_on = _improvise_dev(gold, spare, rng, needed=test is None) if dev is None else (gold, dev)
        if not (test or tuned_on):
            raise SentbankError(f"{name} is too small to hold examples out for scoring. Give --dev or --test.")
        gold = Examples(gold.texts + few.texts, gold.labels + few.labels, gold.tagging)
        return Task(classes, gold, len(few), target, tuned_on, test or tuned_on, split)

    return {seed: divide(np.random.default_rng(seed)) for seed in range(settings.seed, settings.seed + settings.seeds)}


def _draw_shots(train: Examples, shots: int | None, rng: np.random.Generator) -> tuple[Examples, Examples]:
    """At most `shots` examples of each class, or tagged sentences in all, and the others."""
    drawn = {row for rows in train.rows_by_group(rng) for row in rows[:shots]}
    return train.take(drawn), train.take(set(range(len(train))) - drawn)


def _improvise_dev(
    gold: Examples, spare: Examples, rng: np.random.Generator, *, needed: bool
) -> tuple[Examples, Examples]:
    """Gold and dev examples where no dev file was given: spare rows if they will do, or else a share of each class."""
    if len(spare) >= _HELD_OUT_SHARE * len(gold) and set(spare.groups) == set(gold.groups):
        return gold, spare.take(rng.permutation(len(spare))[:_MAX_HELD_OUT])
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT / len(gold))
    held = {row for rows in gold.rows_by_group(rng) for row in rows[: round(len(rows) * share)]}
    if not needed and len(held) < _MIN_USEFUL_DEV:
        held = set()
    return gold.take(set(range(len(gold))) - held), gold.take(held)

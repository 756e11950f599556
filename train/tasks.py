"""Labelled files, and their division into examples to learn from, to choose with and to score on."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from sentbank.bank.errors import SentbankError
from sentbank.bank.tables import Column, read_columns
from sentbank.bank.urls import public_name
from sentbank.train.settings import TrainSettings

TEXT_NAMES = ("text", "sentence", "content", "review", "comment", "question", "tweet")
_LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment")
# More rows than this, all labelled differently, suggest a column of ids or measurements.
_MAX_ONE_SHOT_CLASSES = 50
_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT = 500
# With a test file, a dev set only chooses, and one smaller than this is not worth the labels that it takes.
_MIN_USEFUL_DEV = 50

Split = Literal["test", "dev", "held-out"]


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    labels: list[str]

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Iterable[int]) -> "Examples":
        rows = sorted(rows)
        return Examples([self.texts[row] for row in rows], [self.labels[row] for row in rows])

    def rows_by_class(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Each class's rows, shuffled."""
        names, positions = np.unique(self.labels, return_inverse=True)
        return [rng.permutation(np.flatnonzero(positions == position)) for position in range(len(names))]


@dataclass(frozen=True)
class Task:
    classes: list[str]
    gold: Examples
    dev: Examples  # May be empty.
    scored: Examples
    split: Split  # Where `scored` comes from. Unless that is "test", it is `dev` again.

    def class_ids(self, examples: Examples) -> list[int]:
        ids = {name: position for position, name in enumerate(self.classes)}
        return [ids[label] for label in examples.labels]


def read_examples(
    url: str | os.PathLike[str], *, text_column: str | None = None, label_column: str | None = None
) -> Examples:
    """The rows of a CSV, TSV, JSON Lines or Parquet file. Labels become strings, whatever their type."""
    table = read_columns(
        url,
        [
            Column("text", "--text-column", text_column, TEXT_NAMES),
            Column("label", "--label-column", label_column, _LABEL_NAMES),
        ],
    )
    url = public_name(os.fspath(url))
    if len(table) == 0:
        raise SentbankError(f"{url} holds no examples. Give a file with a text and a label in each row.")
    texts, labels = (_strings(table.column(position), role, url) for position, role in enumerate(("text", "label")))
    return Examples(texts, labels)


def _strings(column: pa.ChunkedArray, role: str, url: str) -> list[str]:
    values = [(value or "").strip() for value in column.to_pylist()]
    if "" in values:
        raise SentbankError(f"Example {values.index('') + 1} of {url} has no {role}. Fill it in or remove the row.")
    return values


def load_task(settings: TrainSettings) -> Task:
    def read(url: str) -> Examples:
        return read_examples(url, text_column=settings.text_column, label_column=settings.label_column)

    train, name = read(settings.train), public_name(settings.train)
    classes = sorted(set(train.labels))
    if len(classes) < 2:
        raise SentbankError(f"{name} has only the class {classes[0]!r}. Training needs at least two.")
    if len(classes) == len(train) > _MAX_ONE_SHOT_CLASSES:
        raise SentbankError(
            f"Every row of {name} has a different label. Name the column of classes with --label-column."
        )

    def read_with_known_labels(url: str) -> Examples:
        examples = read(url)
        if unseen := sorted(set(examples.labels) - set(classes)):
            raise SentbankError(
                f"{public_name(url)} has the label {unseen[0]!r}, which {name} lacks (it has {', '.join(classes[:10])}"
                f"{', …' if len(classes) > 10 else ''}). Correct the label, or add training examples of it."
            )
        return examples

    dev = read_with_known_labels(settings.dev) if settings.dev else None
    test = read_with_known_labels(settings.test) if settings.test else None
    rng = np.random.default_rng(settings.seed)
    split: Split = "test" if test else "dev" if dev else "held-out"
    gold, spare = _draw_shots(train, settings.shots, rng)
    if dev is None:
        gold, dev = _improvise_dev(gold, spare, rng, needed=test is None)
    if not (test or dev):
        raise SentbankError(f"{name} is too small to hold examples out for scoring. Give --dev or --test.")
    return Task(classes, gold, dev, test or dev, split)


def _draw_shots(train: Examples, shots: int | None, rng: np.random.Generator) -> tuple[Examples, Examples]:
    """At most `shots` examples of each class, and the others."""
    drawn = {row for rows in train.rows_by_class(rng) for row in rows[:shots]}
    return train.take(drawn), train.take(set(range(len(train))) - drawn)


def _improvise_dev(
    gold: Examples, spare: Examples, rng: np.random.Generator, *, needed: bool
) -> tuple[Examples, Examples]:
    """Gold and dev examples where no dev file was given: spare rows if they will do, or else a share of each class."""
    if len(spare) >= _HELD_OUT_SHARE * len(gold) and set(spare.labels) == set(gold.labels):
        return gold, spare.take(rng.permutation(len(spare))[:_MAX_HELD_OUT])
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT / len(gold))
    held = {row for rows in gold.rows_by_class(rng) for row in rows[: round(len(rows) * share)]}
    if not needed and len(held) < _MIN_USEFUL_DEV:
        held = set()
    return gold.take(set(range(len(gold))) - held), gold.take(held)

"""The commands that train and use a student."""

from typing import Annotated

import typer

from sentbank.cli.options import (
    Address,
    Bank,
    Json,
    LabelColumn,
    MaybeParquet,
    Mode,
    TextColumn,
    Train,
    Version,
    option,
    run,
)


def demo(
    out: Annotated[str, option("The folder for the bank, the student and its report.", metavar="DIR")] = "demo-out",
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Run the whole job on real sample data."""
    run("demo", locals())


def train(
    bank: Bank,
    train: Train,
    out: Annotated[str, option("The folder for the student, its metrics and its report.", metavar="DIR")],
    dev: Annotated[str | None, option("Examples to tune on.", metavar="FILE")] = None,
    test: Annotated[str | None, option("Examples to score on. They choose nothing.", metavar="FILE")] = None,
    shots: Annotated[int | None, option("Use only this many labels of each class.", metavar="N")] = None,
    seed: Annotated[int | None, option("Seeds the choice of labels and the training.", metavar="S")] = None,
    teacher: Annotated[str | None, option("A Hugging Face model or folder.", metavar="MODEL")] = None,
    student: Annotated[str | None, option("A Hugging Face model or folder.", metavar="MODEL")] = None,
    method: Annotated[str | None, option("self-training (the default).")] = None,
    mode: Mode = None,
    candidates: Annotated[int | None, option("Sentences for the teacher to label.", metavar="N")] = None,
    keep: Annotated[float | None, option("The share of those that the student learns from.", metavar="SHARE")] = None,
    epochs: Annotated[int | None, option("The student's passes over its text.", metavar="N")] = None,
    learning_rate: Annotated[float | None, option("The student's peak learning rate.", metavar="RATE")] = None,
    batch_size: Annotated[int | None, option("The student's examples a step.", metavar="N")] = None,
    max_tokens: Annotated[int | None, option("Cut texts at this many tokens.", metavar="N")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    version: Version = None,
    address: Address = None,
    workers: Annotated[
        int | None, option("Ray Train workers.  [default: one for each GPU, or one]", metavar="N")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a student on retrieved sentences that a teacher labels."""
    run("train", locals())


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A trained student: DIR/model.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table with a text column, or one text on each line.")],
    text_column: TextColumn = None,
    out: MaybeParquet = None,
    as_json: Json = False,
) -> None:
    """Label texts with a trained student."""
    run("predict", locals())

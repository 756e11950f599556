"""The commands that train, use and export models."""

from typing import Annotated

import typer

from sentbank.cli.options import (
    Address,
    Bank,
    Json,
    LabelColumn,
    MaybeParquet,
    TextColumn,
    Train,
    Version,
    option,
    run,
)

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A trained student: DIR/model.")]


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
    target: Annotated[str | None, option("Unlabelled text of the domain to adapt to.", metavar="FILE")] = None,
    target_labels: Annotated[str | None, option("A few labelled examples of that domain.", metavar="FILE")] = None,
    shots: Annotated[int | None, option("Use this many labels a class, or tagged sentences.", metavar="N")] = None,
    seed: Annotated[int | None, option("Seeds the choice of labels and the training.", metavar="S")] = None,
    seeds: Annotated[int | None, option("Repeat with this many seeds, and report the spread.", metavar="N")] = None,
    teacher: Annotated[
        str | None,
        option(
            "auto (the default); or by commas any of MODEL, baseline, and cloze:, probe:, nli:, finetune: or "
            "classifier: before a MODEL."
        ),
    ] = None,
    teacher_seconds: Annotated[
        float | None, option("What auto may spend on learning and on 10,000 labels.  [default: 120]", metavar="S")
    ] = None,
    student: Annotated[
        str | None, option("A Hugging Face model or folder.  [default: all-MiniLM-L6-v2]", metavar="MODEL")
    ] = None,
    method: Annotated[
        str | None, option("self-training (the default), damstf, dann, pivots, pivots-sequential, cvt or masked-lm.")
    ] = None,
    without: Annotated[
        list[str] | None,
        option("Leave out DaMSTF's adversary, meta-constructor, weights or pseudo-labels; repeatable.", metavar="PART"),
    ] = None,
    meta_gradient: Annotated[str | None, option("Take DaMSTF's through the head (the default), or full.")] = None,
    quick_baseline: Annotated[
        bool | None, option("Train the baseline briefly, at one learning rate.", "--quick-baseline")
    ] = None,
    mode: Annotated[str | None, option("per-sentence (the default), label-average, all-average or random.")] = None,
    candidates: Annotated[int | None, option("Sentences to fetch from the bank.  [default: 6000]", metavar="N")] = None,
    keep: Annotated[float | None, option("The share of those that the student learns from.", metavar="SHARE")] = None,
    labels: Annotated[str | None, option("soft (the default): the teacher's probabilities; or hard.")] = None,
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
    model: Model,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table with a text column, or one text on each line.")],
    text_column: TextColumn = None,
    out: MaybeParquet = None,
    as_json: Json = False,
) -> None:
    """Label texts with a trained student."""
    run("predict", locals())


def export_model(
    model: Model,
    out: Annotated[str, option("Write the graph here.", metavar="FILE.onnx")],
    as_json: Json = False,
) -> None:
    """Export a trained student to ONNX, and check that the two agree."""
    run("export_model", locals())


def tune_encoder(
    pairs: Annotated[str, typer.Argument(metavar="PAIRS", help="A table of paraphrases: sentence1 and sentence2.")],
    out: Annotated[str, option("A new folder for the tuned encoder.", metavar="DIR")],
    encoder: Annotated[str | None, option("The model or folder to start from.  [default: all-MiniLM-L6-v2]")] = None,
    sts: Annotated[str | None, option("Rated pairs to score on, before and after.", metavar="FILE")] = None,
    loss: Annotated[str | None, option("margin (the default) or ranking.")] = None,
    epochs: Annotated[int | None, option("Passes over the pairs.  [default: 1]", metavar="N")] = None,
    learning_rate: Annotated[float | None, option("The peak rate.  [default: 2e-5]", metavar="RATE")] = None,
    batch_size: Annotated[int | None, option("Pairs a step.  [default: 32]", metavar="N")] = None,
    as_json: Json = False,
) -> None:
    """Tune a sentence encoder on paraphrase pairs with hard negatives."""
    run("tune_encoder", locals())

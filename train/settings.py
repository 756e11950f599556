"""What a user can choose about a training run."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, ValidationError, model_validator

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record

LocationText = Annotated[
    str,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    Field(min_length=1),
]
TASK_FILES = ("train", "dev", "test", "target", "target_labels")
Count = Annotated[int, Field(ge=1)]
Method = Literal["self-training", "masked-lm", "dann", "damstf", "pivots", "pivots-sequential", "cvt"]


class TrainSettings(Record):
    train: LocationText
    dev: LocationText | None = None
    test: LocationText | None = None
    target: LocationText | None = None  # Unlabelled text of the domain to adapt to.
    target_labels: LocationText | None = None
    text_column: str | None = None
    label_column: str | None = None
    shots: Count | None = None  # Labels used of each class, or tagged sentences; all of them by default.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    seeds: Annotated[int, Field(ge=1, le=100)] = 1  # Runs, with `seed`, `seed` + 1 and so on.

    method: Method = "self-training"
    without: tuple[Literal["adversary", "meta-constructor", "weights", "pseudo-labels"], ...] = ()  # Parts of DaMSTF.
    meta_gradient: Literal["head", "full"] = "head"
    quick_baseline: bool = False  # One learning rate instead of three, and fewer epochs.
    teacher: LocationText = "auto"
    teacher_seconds: Annotated[float, Field(gt=0)] = 120  # For `auto` to learn, and to label 10,000 sentences.
    student: LocationText = "sentence-transformers/all-MiniLM-L6-v2"

    mode: Literal["label-average", "all-average", "per-sentence", "random"] = "per-sentence"
    candidates: Annotated[int, Field(ge=0)] = 6000  # Sentences to fetch from the bank.
    keep: Annotated[float, Field(gt=0, le=1)] = 1.0  # The share of those that the student learns from.
    labels: Literal["soft", "hard"] = "soft"

    # These three are the student's. By default, epochs follow the amount of text, and the rate the model's width.
    epochs: Count | None = None
    learning_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    batch_size: Count = 32

    max_tokens: Annotated[int, Field(ge=16)] = 128
    workers: Count | None = None  # By default one per GPU, or without GPUs one that takes a node's cores.

    @property
    def has_teacher(self) -> bool:
        return self.method == "self-training"

    @property
    def target_text(self) -> str | None:
        """The file whose texts stand for the target domain."""
        return self.target or self.target_labels

    @model_validator(mode="after")
    def _check_together(self) -> "TrainSettings":
        if not (self.candidates or self.target):
            raise SentbankError("--candidates should be at least 1, unless there is a --target.")
        if self.method != "damstf" and (self.without or self.meta_gradient != "head"):
            raise SentbankError("--without and --meta-gradient are for --method damstf.")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, values: Any, validate: ModelWrapValidatorHandler["TrainSettings"]) -> "TrainSettings":
        try:
            return validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            option = "--" + "".join(map(str, problem["loc"][:1])).replace("_", "-")
            if problem["type"] == "missing":
                raise SentbankError(f"Training needs {option}.") from None
            if problem["type"] == "extra_forbidden":
                raise SentbankError(f"Training has no setting {option}.") from None
            rule = problem["msg"].partition(" ")[2]
            raise SentbankError(f"{option} {rule}, not {problem['input']!r}.") from None

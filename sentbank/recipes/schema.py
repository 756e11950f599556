"""What a recipe may say. Its sections hold the options of the commands, whose own defaults apply."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record
from sentbank.bank.urls import without_secrets
from sentbank.train.settings import TASK_FILES, Count, LocationText, TrainSettings

_TASK_NAME = re.compile(r"\w[\w.-]{0,99}")
_MAX_TASKS = 1000
# A model is a folder if it starts as a relative path does, and otherwise a name on the Hub.
_MODEL_FOLDER = re.compile(r"(?:^|(?<=[,:\s]))\.\.?/[^,]*")
Several = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class _Section(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=False)
    keeps_empty_keys: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _spelt_as_fields(cls, given: Any) -> Any:
        """`text-column` is `text_column`, as on the command line, and an empty section has no keys."""
        if not isinstance(given, dict):
            return {} if given is None else given
        values = {}
        for key, value in given.items():
            name = str(key).lower().replace("-", "_")
            if name not in cls.model_fields:
                [nearest] = get_close_matches(name[:100], cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"has no key {str(key)[:100]!r}. The nearest is {nearest!r}")
            if name in values:
                raise ValueError(f"gives {name!r} twice")
            values[name] = value
        return {name: value for name, value in values.items() if value is not None or cls.keeps_empty_keys}

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class Ingest(_Section):
    sources: Annotated[list[LocationText], Several, Field(min_length=1)]
    text_column: str | None = None
    lines: bool | None = None
    languages: Annotated[list[str], Several] | None = None
    min_bytes: Annotated[int, Field(ge=0)] | None = None
    max_chars: Count | None = None
    allow_changed: bool | None = None
    workers: Count | None = None


class Index(_Section):
    encoder: LocationText | None = None
    vectors: LocationText | None = None
    factory: str | None = None
    memory: str | None = None
    shards: Count | None = None
    recall: Annotated[float, Field(gt=0, le=0.99)] | None = None
    workers: Count | None = None


class _Overriding(_Section):
    keeps_empty_keys = True  # With one, a task goes back to the default of a shared setting.


_training_options: dict[str, Any] = {
    name: (Annotated[field.rebuild_annotation() | None, Several if name == "without" else None], None)
    for name, field in TrainSettings.model_fields.items()
}
Training: Any = create_model("Training", __base__=_Overriding, **_training_options)
# YAML makes dates and truth values of some names.
_NamedByText = BeforeValidator(
    lambda tasks: {str(name): tasks[name] for name in tasks} if isinstance(tasks, dict) else tasks
)


class Recipe(_Section):
    bank: LocationText
    out: LocationText | None = None
    ingest: Ingest | None = None
    index: Index = Index()
    train: Training = Training()  # What the tasks share.
    tasks: Annotated[dict[str, Training], _NamedByText, Field(max_length=_MAX_TASKS)] = Field(default_factory=dict)

    @classmethod
    def parse(cls, content: Any, name: str) -> "Recipe":
        try:
            recipe = cls.model_validate(content)
            recipe._check_together()
        except ValidationError as error:
            raise SentbankError(without_secrets(f"In {name}, {_explain(error.errors()[0])}.")) from None
        except SentbankError as error:
            raise SentbankError(without_secrets(f"In {name}, {error}")) from None
        return recipe

    def settings(self, task: str) -> TrainSettings:
        options = self.train.options | self.tasks[task].options
        return TrainSettings(**{name: value for name, value in options.items() if value is not None})

    def relocated(self, place: Callable[[str], str], task_file: Callable[[str], str] | None = None) -> "Recipe":
        """With each path put through `place`, or if it is a task's file through `task_file`."""

        def model(name: str) -> str:
            return place(name) if "://" in name else _MODEL_FOLDER.sub(lambda folder: place(folder[0]), name)

        changes: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(("bank", "out", "vectors"), place),
            **dict.fromkeys(TASK_FILES, task_file or place),
            **dict.fromkeys(("encoder", "student", "teacher"), model),
            "sources": lambda sources: list(map(place, sources)),
        }

        def moved(section: dict[str, Any]) -> dict[str, Any]:
            return {
                key: moved(value)
                if isinstance(value, dict)
                else changes[key](value)
                if value and key in changes
                else value
                for key, value in section.items()
            }

        return Recipe(**moved(self.options))

    def _check_together(self) -> None:
        if self.train.options and not self.tasks:
            raise SentbankError("`train` is what the tasks share, but there are no `tasks`. Name at least one.")
        if self.tasks and not self.out:
            raise SentbankError("the tasks need `out`, a folder for their results.")
        if len({task.casefold() for task in self.tasks}) < len(self.tasks):
            raise SentbankError("two tasks' names differ only in case, so some disks would give them one folder.")
        for task in self.tasks:
            if not _TASK_NAME.fullmatch(task):
                raise SentbankError(f"the task {task[:100]!r} names a folder, so use letters, digits, - and _.")
            try:
                self.settings(task)
            except SentbankError as error:
                raise SentbankError(f"tasks.{task}: {error}") from None


def _explain(problem: Any) -> str:
    place = ".".join(map(str, problem["loc"])) or "the top level"
    if problem["type"] == "value_error":
        return f"{place} {problem['ctx']['error']}"
    if problem["type"] == "missing":
        return f"{place} is missing"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{place} should hold keys and values, indented under it"
    given = problem["input"]
    shown = f", not {str(given)[:100]!r}" if isinstance(given, str | int | float) else ""
    return f"{place} {problem['msg'].partition(' ')[2].partition(', unable')[0]}{shown}"

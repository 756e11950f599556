"""What running or submitting a recipe returns."""

from typing import Literal

from sentbank.bank.store import Record
from sentbank.bank.usage import Usage
from sentbank.train.results import TrainResult


class RecipeResult(Record):
    """After `check`, which runs nothing, the bank's version and sentences are None."""

    bank: str
    version: int | None = None
    sentences: int | None = None
    tasks: dict[str, TrainResult]
    usage: list[Usage]

    def __str__(self) -> str:
        if self.version is None:
            return "The recipe, its sources, its task files and its models are in order. Nothing was run."
        bank = f"Version {self.version} of {self.bank} has {self.sentences:,} sentences."
        return "\n\n".join([bank, *(f"{task}: {result}" for task, result in self.tasks.items())])


class Job(Record):
    id: str
    status: Literal["pending", "running", "succeeded", "failed", "stopped"]
    reason: str = ""  # Why it is pending, or has failed.

    def __str__(self) -> str:
        return f"Job {self.id}: {self.status}. {self.reason}".strip()

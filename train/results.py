"""What a training run returns, which is also the content of metrics.json."""

from sentbank.bank.store import Record
from sentbank.train.settings import TrainSettings
from sentbank.train.tasks import Split

# The files in which stages leave their findings.
LOGITS = "logits.npy"
KEPT = "kept.npy"
CHECKS = "checks.json"
WEIGHTS = "weights.json"


class Scores(Record):
    accuracy: float
    macro_f1: float


class Check(Record):
    """A model on the dev examples, part of the way through its training."""

    learning_rate: float
    step: int
    accuracy: float
    loss: float


class Checks(Record):
    """Both are empty without dev examples."""

    tried: list[Check]
    chosen: Check | None


class Counts(Record):
    gold: int
    dev: int
    scored: int
    candidates: int
    kept: int


class TrainResult(Record):
    baseline: Scores
    teacher: Scores
    student: Scores
    split: Split  # Which examples the scores come from.
    classes: list[str]
    counts: Counts
    seconds: dict[str, float]  # Of each stage, when it was computed.
    out: str
    settings: TrainSettings

    @property
    def scored_on(self) -> str:
        """Where the scores come from, in words for the user."""
        if self.split == "test":
            return f"{self.counts.scored:,} test examples"
        source = "dev examples" if self.split == "dev" else "examples held out of the training file"
        return f"{self.counts.scored:,} {source}, which also tuned the models, so the scores are optimistic"

    def __str__(self) -> str:
        models = {"baseline": self.baseline, "teacher": self.teacher, "student": self.student}
        return "\n".join(
            [
                f"Scores on {self.scored_on}:",
                f"{'':<10}{'accuracy':>9}{'macro F1':>10}",
                *(f"{name:<10}{scores.accuracy:>9.3f}{scores.macro_f1:>10.3f}" for name, scores in models.items()),
                f"The student is in {self.out}/model, and the report in {self.out}/report.html.",
            ]
        )

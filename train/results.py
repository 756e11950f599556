"""What a training run returns, which is also the content of metrics.json."""

from typing import Literal

from sentbank.bank.store import Record
from sentbank.train.settings import TrainSettings

# The files in which stages leave their findings.
LOGITS = "logits.npy"
KEPT = "kept.npy"
CHECKS = "checks.json"
TEACHER = "teacher.json"
INSIGHTS = "insights.json"
CONTROLS = "controls.npz"

Split = Literal["test", "dev", "held-out"]
Delivered = Literal["student", "baseline"]


class Scores(Record):
    """In tagging, accuracy is over words and macro-F1 over kinds of entity."""

    accuracy: float
    macro_f1: float
    entity_f1: float | None = None

    @property
    def headline(self) -> float:
        """The score by which models are chosen."""
        return self.accuracy if self.entity_f1 is None else self.entity_f1


class Check(Record):
    """A model on the dev examples, part of the way through its training."""

    learning_rate: float
    step: int
    score: float
    loss: float

    @property
    def merit(self) -> tuple[float, float]:
        return self.score, -self.loss


class Checks(Record):
    """Empty without dev examples."""

    tried: tuple[Check, ...] = ()

    @property
    def chosen(self) -> Check | None:
        return max(self.tried, key=lambda check: check.merit, default=None)


class Band(Record):
    """Model-labelled examples of like confidence."""

    lowest: float
    highest: float
    examples: int
    weights: list[float]  # Their 5th, 25th, 50th, 75th and 95th percentiles.


class Insights(Record):
    """What a method has to show in the report."""

    weights: list[Band] | None = None
    pivots: dict[str, list[str]] | None = None


class Counts(Record):
    gold: int
    dev: int
    scored: int
    candidates: int
    kept: int


class Comparison(Record):
    baseline: Scores
    teacher: Scores | None  # Some methods have none.
    student: Scores  # Its own, even where the baseline is delivered.

    @property
    def models(self) -> dict[str, Scores]:
        return {role: scores for role in ("baseline", "teacher", "student") if (scores := getattr(self, role))}


class SeedResult(Comparison):
    seed: int
    delivered: Delivered
    teachers: dict[str, float]  # Each member's share of the blend.
    controls: dict[str, Scores]  # Simpler models that a method trains for comparison.


class TrainResult(Comparison):
    """Scores are means over the seeds. The model, the counts and `delivered` are the first seed's."""

    spread: Comparison | None = None  # Standard deviations, if there are several seeds.
    runs: tuple[SeedResult, ...] = ()
    delivered: Delivered = "student"
    split: Split  # Which examples the scores come from.
    classes: list[str]
    counts: Counts
    seconds: dict[str, float]  # Of each kind of stage over all seeds, when it was computed.
    out: str
    settings: TrainSettings

    @property
    def measures(self) -> dict[str, str]:
        """The scores worth showing and their titles, the headline first."""
        first = {"accuracy": "accuracy"} if self.student.entity_f1 is None else {"entity_f1": "entity F1"}
        return first | {"macro_f1": "macro F1"}

    @property
    def scored_on(self) -> str:
        """Where the scores come from, in words for the user."""
        if self.split == "test":
            return f"{self.counts.scored:,} test examples"
        if self.split == "held-out" and self.settings.target_text:
            return f"{self.counts.scored:,} examples held out of the source, which tell nothing about the target"
        source = "dev examples" if self.split == "dev" else "examples held out of the training file"
        return f"{self.counts.scored:,} {source}, which also tuned the models, so the scores are optimistic"

    def __str__(self) -> str:
        def cell(role: str, measure: str) -> str:
            spread = f" ± {getattr(self.spread.models[role], measure):.3f}" if self.spread else ""
            return f"{getattr(self.models[role], measure):.3f}{spread}"

        rows = [["", *self.measures.values()]]
        rows += [[role, *(cell(role, measure) for measure in self.measures)] for role in self.models]
        width = max(len(text) for row in rows for text in row[1:]) + 2
        lost = (
            "The student lost to the baseline on the examples that tuned them. " if self.delivered == "baseline" else ""
        )
        return "\n".join(
            [
                f"{f'Means over {len(self.runs)} seeds' if self.spread else 'Scores'} on {self.scored_on}:",
                *(f"{role:<9}" + "".join(text.rjust(width) for text in cells) for role, *cells in rows),
                f"{lost}The {self.delivered} is in {self.out}/model, and the report in {self.out}/report.html.",
            ]
        )

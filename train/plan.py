"""Everything that the workers are given, and the name of each stage: a fingerprint of all that shapes its result."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from sentbank.bank.store import fingerprint
from sentbank.train.pretrained import Pretrained
from sentbank.train.scoring import Answers
from sentbank.train.settings import TrainSettings
from sentbank.train.tasks import Task
from sentbank.train.teachers.names import Member

# Raise one when a stage comes to compute something else, so that old results are not reused.
_RECIPE_VERSION = 2
_STUDENT_VERSION = 3
_CANDIDATES_PER_STAGE = 10_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One seed's work. The labels of the scored texts are not here, so no test label can choose anything."""

    settings: TrainSettings
    teachers: list[Member]  # Empty for `auto`.
    student: Pretrained
    gold: Answers
    gold_in_target: int  # How many of the last gold examples are of the target domain.
    dev: Answers
    scored_texts: list[str]
    candidates: list[str]  # Any target text, then the bank's.

    @property
    def classes(self) -> list[str]:
        return self.gold.classes

    @property
    def tagging(self) -> bool:
        return self.gold.tagging

    def for_the_student(self) -> "Plan":
        """Rows held out of the source cannot tell how a student does on the target, so they do not judge it."""
        if self.settings.dev or not self.settings.target_text:
            return self
        return replace(self, dev=replace(self.dev, texts=[], labels=[]))

    @cached_property
    def baseline_stage(self) -> str:
        data = (vars(self.gold), vars(self.dev), self.scored_texts)
        chosen = self._chosen("seed", "max_tokens", "quick_baseline")
        return "baseline-" + fingerprint(_RECIPE_VERSION, data, self.student, chosen)

    @cached_property
    def teacher_stage(self) -> str:
        return "teacher-" + fingerprint(self.baseline_stage, self.teachers or self.settings.teacher_seconds)

    @cached_property
    def labelling_stages(self) -> list[tuple[str, list[str]]]:
        """Each stage's name and sentences. An interruption loses at most one."""
        starts = range(0, len(self.candidates) if self.settings.has_teacher else 0, _CANDIDATES_PER_STAGE)
        pieces = [self.candidates[start : start + _CANDIDATES_PER_STAGE] for start in starts]
        return [("labelling-" + fingerprint(self.teacher_stage, texts), texts) for texts in pieces]

    @cached_property
    def student_stage(self) -> str:
        chosen = self._chosen("method", "keep", "labels", "epochs", "learning_rate", "batch_size")
        chosen |= self._chosen("without", "meta_gradient") | {"in target": self.gold_in_target}
        chosen |= {"judged": bool(self.for_the_student().dev)}
        text = [name for name, _ in self.labelling_stages] or self.candidates
        return "student-" + fingerprint(_STUDENT_VERSION, self.baseline_stage, text, chosen)

    @property
    def model_stages(self) -> dict[str, str]:
        teacher = {"teacher": self.teacher_stage} if self.settings.has_teacher else {}
        return {"baseline": self.baseline_stage, **teacher, "student": self.student_stage}

    @property
    def stages(self) -> list[str]:
        *earlier, student = self.model_stages.values()
        return [*earlier, *(name for name, _ in self.labelling_stages), student]

    def _chosen(self, *names: str) -> dict[str, object]:
        return self.settings.model_dump(include=set(names))


@dataclass(frozen=True)
class Trial:
    """A plan, and what stays behind in the user's process."""

    task: Task
    plan: Plan
    candidates: pa.Table
    retrieval_seconds: float

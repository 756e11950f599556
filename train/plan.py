"""Everything that the workers are given, and the name of each stage: a fingerprint of all that shapes its result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sentbank.bank.store import fingerprint
from sentbank.train.pretrained import Pretrained
from sentbank.train.settings import TrainSettings

# Raise this when a stage comes to compute something else, so that old results are not reused.
_RECIPE_VERSION = 1
_CANDIDATES_PER_STAGE = 10_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The labels of the scored texts are not here, so no test label can choose anything."""

    settings: TrainSettings
    teacher: Pretrained
    student: Pretrained
    classes: list[str]
    gold_texts: list[str]
    gold_labels: list[int]
    dev_texts: list[str]
    dev_labels: list[int]
    scored_texts: list[str]
    candidates: list[str]

    @property
    def gold_targets(self) -> np.ndarray:
        return np.eye(len(self.classes), dtype=np.float32)[self.gold_labels]

    @cached_property
    def baseline_stage(self) -> str:
        data = (self.classes, self.gold_texts, self.gold_labels, self.dev_texts, self.dev_labels, self.scored_texts)
        return "baseline-" + fingerprint(_RECIPE_VERSION, data, self.student, self._chosen("seed", "max_tokens"))

    @cached_property
    def teacher_stage(self) -> str:
        return "teacher-" + fingerprint(self.baseline_stage, self.teacher)

    @cached_property
    def labelling_stages(self) -> list[tuple[str, list[str]]]:
        """Each stage's name and sentences. An interruption loses at most one."""
        starts = range(0, len(self.candidates), _CANDIDATES_PER_STAGE)
        pieces = [self.candidates[start : start + _CANDIDATES_PER_STAGE] for start in starts]
        return [("labelling-" + fingerprint(self.teacher_stage, texts), texts) for texts in pieces]

    @cached_property
    def student_stage(self) -> str:
        chosen = self._chosen("method", "keep", "epochs", "learning_rate", "batch_size")
        return "student-" + fingerprint([name for name, _ in self.labelling_stages], chosen)

    @property
    def stages(self) -> list[str]:
        labelling = [name for name, _ in self.labelling_stages]
        return [self.baseline_stage, self.teacher_stage, *labelling, self.student_stage]

    def _chosen(self, *names: str) -> dict[str, object]:
        return self.settings.model_dump(include=set(names))

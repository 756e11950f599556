"""What every worker runs: baseline, teacher, labelling, student. A stage that has finished before is skipped."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sentbank.train.checkpoints import Checkpoints
from sentbank.train.findings import candidate_probabilities
from sentbank.train.methods import METHODS
from sentbank.train.methods.lesson import Lesson
from sentbank.train.models import Predictor, open_predictor
from sentbank.train.plan import Plan
from sentbank.train.results import CHECKS, LOGITS, Checks
from sentbank.train.run_folder import MODEL, RunFolder
from sentbank.train.teachers.blend import Teacher, open_teacher, train_teacher
from sentbank.train.teachers.library import Library
from sentbank.train.team import Team
from sentbank.train.tuning import fresh_model, tune_on_gold


def run_stages(plans: list[Plan], run: RunFolder, team: Team) -> None:
    library = Library(len(plans))
    for plan in plans:
        if len(plans) > 1:
            team.tell(f"Seed {plan.settings.seed}")
        with TemporaryDirectory(prefix="sentbank-") as scratch:
            _Stages(plan, run, team, library, Path(scratch)).run_all()


class _Stages:
    def __init__(self, plan: Plan, run: RunFolder, team: Team, library: Library, scratch: Path) -> None:
        self.plan = plan
        self.run = run
        self.team = team
        self.library = library
        self.scratch = scratch

    def run_all(self) -> None:
        plan = self.plan
        self._once(plan.baseline_stage, self._train_baseline)
        if plan.settings.has_teacher:
            self._once(plan.teacher_stage, self._train_teacher)
        for number, (stage, texts) in enumerate(plan.labelling_stages, start=1):
            part = f" {number}/{len(plan.labelling_stages)}" if len(plan.labelling_stages) > 1 else ""
            self._once(stage, partial(self._label, texts, f"Labelling{part}"))
        for finished_with in ("_teacher", "_baseline"):
            vars(self).pop(finished_with, None)
        self.library.leave_the_device()
        self._once(plan.student_stage, self._train_student)

    def _once(self, stage: str, compute: Callable[[Team, Path], None]) -> None:
        # One member decides for all: members that disagreed would wait for each other for ever.
        leader = self.team.rank == 0
        if self.team.gather(leader and self.run.finished(stage) is not None)[0]:
            return
        started = time.monotonic()
        team = replace(self.team, checkpoints=Checkpoints(self.run.store, self.run.checkpoints(stage)))
        with TemporaryDirectory(dir=self.scratch) as folder:
            compute(team, Path(folder))
            if leader:
                self.run.commit(stage, Path(folder), time.monotonic() - started)
        self.team.gather(None)  # Nobody reads the stage before it has been committed.

    def _fetch(self, stage: str) -> Path:
        if not (self.scratch / stage).exists():
            self.run.fetch(stage, self.scratch / stage)
        return self.scratch / stage

    # Later stages read earlier ones back from storage, so a resumed run computes what an unbroken one does.
    def _open_baseline(self) -> Predictor:
        return open_predictor(self._fetch(self.plan.baseline_stage) / MODEL)

    @cached_property
    def _baseline(self) -> Predictor:
        return self._open_baseline()

    @cached_property
    def _teacher(self) -> Teacher:
        return open_teacher(self.plan, self._baseline, self.library, self.team, self._fetch(self.plan.teacher_stage))

    def _train_baseline(self, team: Team, folder: Path) -> None:
        model = fresh_model(self.plan.student, self.plan)
        checks = tune_on_gold(model, self.plan, team, "Training the baseline")
        self._save(model, checks, folder, "Scoring the baseline")

    def _train_teacher(self, team: Team, folder: Path) -> None:
        train_teacher(self.plan, self._baseline, self.library, team, folder)

    def _label(self, texts: list[str], description: str, team: Team, folder: Path) -> None:
        np.save(folder / LOGITS, self._teacher.logits(texts, team, description).astype(np.float32))

    def _train_student(self, team: Team, folder: Path) -> None:
        read_labels = partial(candidate_probabilities, self.plan, self.run)
        lesson = Lesson(self.plan.for_the_student(), team, folder, self._open_baseline, read_labels)
        self._save(*METHODS[self.plan.settings.method](lesson), folder, "Scoring the student")

    def _save(self, model: Predictor, checks: Checks, folder: Path, description: str) -> None:
        np.save(folder / LOGITS, model.logits(self.plan.scored_texts, self.team, description))
        (folder / CHECKS).write_text(checks.model_dump_json())
        model.save(folder / MODEL)

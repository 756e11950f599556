"""What every worker runs: baseline, teacher, labelling, student. A stage that has finished before is skipped."""

import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sentbank.train.findings import candidate_probabilities
from sentbank.train.loop import Schedule
from sentbank.train.models import Classifier
from sentbank.train.plan import Plan
from sentbank.train.results import CHECKS, KEPT, LOGITS, Checks
from sentbank.train.run_folder import MODEL, RunFolder
from sentbank.train.selection import gold_repeats, most_confident
from sentbank.train.teachers import Teacher, open_teacher, train_teacher
from sentbank.train.team import Team
from sentbank.train.tuning import fine_tune, usual_epochs, usual_learning_rate

# Multiples of the usual learning rate. The first is the one used when there are no dev examples to choose with.
_BASELINE_RATES = (1.0, 0.3, 3.0)
_BASELINE_BATCH_SIZE = 16


def run_stages(plan: Plan, run: RunFolder, team: Team) -> None:
    with TemporaryDirectory(prefix="sentbank-") as scratch:
        _SelfTraining(plan, run, team, Path(scratch)).run_all()


class _SelfTraining:
    def __init__(self, plan: Plan, run: RunFolder, team: Team, scratch: Path) -> None:
        self.plan = plan
        self.run = run
        self.team = team
        self.scratch = scratch

    def run_all(self) -> None:
        plan = self.plan
        self._once(plan.baseline_stage, self._train_baseline)
        self._once(plan.teacher_stage, self._train_teacher)
        for number, (stage, texts) in enumerate(plan.labelling_stages, start=1):
            part = f" {number}/{len(plan.labelling_stages)}" if len(plan.labelling_stages) > 1 else ""
            self._once(stage, partial(self._label, texts, f"Labelling{part}"))
        self._once(plan.student_stage, self._train_student)

    def _once(self, stage: str, compute: Callable[[Path], None]) -> None:
        # One member decides for all: members that disagreed would wait for each other for ever.
        leader = self.team.rank == 0
        if self.team.gather(leader and self.run.finished(stage) is not None)[0]:
            return
        started = time.monotonic()
        with TemporaryDirectory(dir=self.scratch) as folder:
            compute(Path(folder))
            if leader:
                self.run.commit(stage, Path(folder), time.monotonic() - started)
        self.team.gather(None)  # Nobody reads the stage before it has been committed.

    def _fetch(self, stage: str) -> Path:
        self.run.fetch(stage, self.scratch / stage)
        return self.scratch / stage

    # Later stages read earlier ones back from storage, so a resumed run computes what an unbroken one does.
    @cached_property
    def _baseline(self) -> Classifier:
        return Classifier.open(self._fetch(self.plan.baseline_stage) / MODEL)

    @cached_property
    def _teacher(self) -> Teacher:
        return open_teacher(self.plan, self._baseline, self._fetch(self.plan.teacher_stage))

    def _train_baseline(self, folder: Path) -> None:
        plan = self.plan
        model = self._fresh_student()
        schedules = [
            Schedule(
                learning_rate=factor * usual_learning_rate(model),
                epochs=usual_epochs(len(plan.gold_texts), at_thousand=7),
                batch_size=_BASELINE_BATCH_SIZE,
                seed=plan.settings.seed,
            )
            for factor in _BASELINE_RATES
        ]
        checks = fine_tune(
            model, plan.gold_texts, plan.gold_targets, schedules, plan, self.team, "Training the baseline"
        )
        self._save(model, checks, folder, "Scoring the baseline")

    def _train_teacher(self, folder: Path) -> None:
        train_teacher(self.plan, self._baseline, self.team, folder)

    def _label(self, texts: list[str], description: str, folder: Path) -> None:
        np.save(folder / LOGITS, self._teacher.logits(texts, self.team, description))

    def _train_student(self, folder: Path) -> None:
        plan, settings = self.plan, self.plan.settings
        for finished_with in ("_teacher", "_baseline"):
            vars(self).pop(finished_with, None)
        probabilities = candidate_probabilities(plan, self.run)
        gold_counts = np.bincount(plan.gold_labels)
        kept = most_confident(probabilities, gold_counts, round(settings.keep * len(probabilities)))
        np.save(folder / KEPT, kept)
        kept_counts = np.bincount(probabilities[kept].argmax(axis=1), minlength=len(plan.classes))
        gold = np.repeat(np.arange(len(plan.gold_labels)), gold_repeats(gold_counts, kept_counts)[plan.gold_labels])
        texts = [plan.candidates[row] for row in kept] + [plan.gold_texts[row] for row in gold]
        targets = np.concatenate([probabilities[kept], plan.gold_targets[gold]], dtype=np.float32)
        model = self._fresh_student()
        schedule = Schedule(
            learning_rate=settings.learning_rate or usual_learning_rate(model),
            epochs=settings.epochs or usual_epochs(len(texts), at_thousand=4),
            batch_size=settings.batch_size,
            seed=settings.seed,
        )
        checks = fine_tune(model, texts, targets, [schedule], plan, self.team, "Training the student")
        self._save(model, checks, folder, "Scoring the student")

    def _fresh_student(self) -> Classifier:
        settings = self.plan.settings
        return Classifier.start(self.plan.student, self.plan.classes, settings.max_tokens, settings.seed)

    def _save(self, model: Classifier, checks: Checks, folder: Path, description: str) -> None:
        np.save(folder / LOGITS, model.logits(self.plan.scored_texts, self.team, description))
        (folder / CHECKS).write_text(checks.model_dump_json())
        model.save(folder / MODEL)

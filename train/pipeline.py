"""A training run as the user's process sees it: check the input, retrieve, run the job, write the results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.sharing import LocalPaths
from sentbank.bank.urls import Location
from sentbank.train.plan import Plan, Trial
from sentbank.train.pretrained import find_model, require_one_sided_attention
from sentbank.train.results import TrainResult
from sentbank.train.retrieval import Bank, Retrieval
from sentbank.train.run_folder import RunFolder
from sentbank.train.settings import TASK_FILES, TrainSettings
from sentbank.train.tasks import load_tasks
from sentbank.train.teachers.names import find_members, split_teacher

if TYPE_CHECKING:
    from sentbank.train.team import Team

Work = Callable[["Team"], None]
# (work, the number of workers that was asked for, what to call once it is sure that they can start).
RunJob = Callable[[Work, int | None, Callable[[], None]], None]


class Run:
    """A baseline, a teacher and a student for each seed. Making one checks its input and writes nothing.

    Stages that an earlier run finished with the same inputs are not repeated.
    """

    def __init__(self, settings: TrainSettings, out: Location) -> None:
        self.settings = settings
        self._tasks = load_tasks(settings)
        self._folder = RunFolder(out)
        files = (getattr(settings, name) for name in TASK_FILES)
        models = (settings.student, *(name for _, name in split_teacher(settings.teacher)))
        self._folder.check_nothing_is_at_risk(filter(None, (*files, *models)))
        self._model_folders = LocalPaths.among(name for name in models if name and Path(name).expanduser().is_dir())
        tagging = self._tasks[settings.seed].gold.tagging
        self._student = find_model(settings.student, "--student")
        if tagging and settings.method == "cvt":
            require_one_sided_attention(self._student)
        self._teachers = find_members(settings.teacher, self._student, tagging)
        self._retrieval = Retrieval(self._folder)
        self._trials: list[Trial] = []

    def retrieve(self, bank: Bank) -> list[Plan]:
        """The seeds that have work left."""
        for seed, task in self._tasks.items():
            settings = self.settings.model_copy(update={"seed": seed})
            candidates, seconds = self._retrieval.candidates(task, settings, bank)
            plan = Plan(
                settings=settings,
                teachers=self._teachers,
                student=self._student,
                gold=task.answers(task.gold),
                gold_in_target=task.gold_in_target,
                dev=task.answers(task.dev),
                scored_texts=task.scored.texts,
                candidates=candidates["text"].to_pylist(),
            )
            self._trials.append(Trial(task, plan, candidates, seconds))
        finished = {stage for stage in self._stages if self._folder.finished(stage)}
        first = self._trials[0]
        notice(
            f"Training on {len(first.task.gold):,} labelled examples of {len(first.task.classes)} "
            f"{'tags' if first.plan.tagging else 'classes'} and {len(first.candidates):,} unlabelled texts"
            + (f"; {len(finished)} of {len(self._stages)} stages are done already" if finished else "")
        )
        return [trial.plan for trial in self._trials if not finished.issuperset(trial.plan.stages)]

    def begin(self) -> None:
        self._folder.claim()
        self._retrieval.keep()

    def work(self, plans: list[Plan]) -> Work:
        return partial(_work, plans, self._folder, self._model_folders)

    def finish(self) -> TrainResult:
        """Write the model, its metrics and its report."""
        from sentbank.train.findings import read_findings
        from sentbank.train.report import render_report

        self._retrieval.keep()
        findings = read_findings(self._trials, self._folder)
        parquet = pa.BufferOutputStream()
        pq.write_table(findings.pseudo_labels, parquet, compression="zstd")
        self._folder.publish(
            self._trials[0].plan.model_stages[findings.result.delivered],
            metrics=findings.result.model_dump_json(indent=2) + "\n",
            report=render_report(findings),
            pseudo_labels=parquet.getvalue().to_pybytes(),
        )
        self._folder.drop_stages_except([*self._stages, *self._retrieval.stages])
        return findings.result

    @property
    def _stages(self) -> list[str]:
        return [stage for trial in self._trials for stage in trial.plan.stages]


def self_train(settings: TrainSettings, out: Location, bank: Bank, run_job: RunJob) -> TrainResult:
    """A whole run, with its seeds one after another."""
    run = Run(settings, out)
    with bank.held:
        plans = run.retrieve(bank)
    if plans:
        run_job(run.work(plans), settings.workers, run.begin)
    return run.finish()


def on_ray(connect: Callable[[], object], work: Work, workers: int | None, begin: Callable[[], None]) -> None:
    """A `RunJob`, given a function that starts or joins Ray."""
    connect()  # Before Ray is imported, which is when it reads some of its settings.
    from sentbank.train.job import Job, capacity_now

    capacity_now().crew(workers)
    begin()
    Job(work, workers).run()


def in_this_process(work: Work, workers: int | None, begin: Callable[[], None]) -> None:
    """A `RunJob` without Ray."""
    from sentbank.train.team import Team

    begin()
    work(Team.on_this_machine())


def _work(plans: list[Plan], run: RunFolder, model_folders: LocalPaths, team: "Team") -> None:
    from sentbank.train.stages import run_stages

    if not run.is_claimed():
        raise SentbankError(f"A training worker cannot see {run.url}. Give an --out that all nodes share, like s3://….")
    model_folders.require_visible()
    run_stages(plans, run, team)

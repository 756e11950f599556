"""A training run as the user's process sees it: check the input, retrieve, run the job, write the results."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.train.plan import Plan
from sentbank.train.pretrained import find_model
from sentbank.train.results import TrainResult
from sentbank.train.run_folder import RunFolder
from sentbank.train.settings import TrainSettings
from sentbank.train.tasks import Task, load_task

if TYPE_CHECKING:
    from sentbank.train.team import Team

# (texts, labels, k, mode, texts to leave out) -> at most k distinct sentences: id, text, score, source.
FindCandidates = Callable[[list[str], list[str], int, str, list[str]], pa.Table]


def self_train(
    settings: TrainSettings,
    out: str | os.PathLike[str],
    find_candidates: FindCandidates,
    connect: Callable[[], object],
) -> TrainResult:
    """Train a baseline, a teacher and a student, and write the student, its metrics and its report to `out`.

    `connect` starts or joins Ray. Stages that an earlier run finished with the same inputs are not repeated.
    """
    task = load_task(settings)
    run = RunFolder(out)
    inputs = (settings.train, settings.dev, settings.test, settings.teacher, settings.student)
    run.check_nothing_is_at_risk(filter(None, inputs))
    student = find_model(settings.student, "--student")
    teacher = find_model(settings.teacher, "--teacher", needs_mask=settings.teacher != settings.student)

    candidates = _candidates(task, settings, find_candidates)
    plan = Plan(
        settings=settings,
        teacher=teacher,
        student=student,
        classes=task.classes,
        gold_texts=task.gold.texts,
        gold_labels=task.class_ids(task.gold),
        dev_texts=task.dev.texts,
        dev_labels=task.class_ids(task.dev),
        scored_texts=task.scored.texts,
        candidates=candidates["text"].to_pylist(),
    )
    finished = sum(run.finished(stage) is not None for stage in plan.stages)
    notice(
        f"Training on {len(task.gold):,} labelled examples of {len(task.classes)} classes and "
        f"{len(candidates):,} retrieved sentences"
        + (f"; {finished} of {len(plan.stages)} stages are done already" if finished else "")
    )
    if finished < len(plan.stages):
        _run_job(plan, run, connect)
    return _write_results(task, plan, candidates, run)


def _candidates(task: Task, settings: TrainSettings, find_candidates: FindCandidates) -> pa.Table:
    unseen = list(dict.fromkeys(task.dev.texts + task.scored.texts))
    found = find_candidates(task.gold.texts, task.gold.labels, settings.candidates, settings.mode, unseen)
    if len(found) == 0:
        raise SentbankError("The bank has no sentences besides the dev and test examples. Ingest more text.")
    # In id order, stages keep their names when scores differ in the last digit.
    return found.sort_by("id")


def _run_job(plan: Plan, run: RunFolder, connect: Callable[[], object]) -> None:
    connect()  # Before Ray is imported, which is when it reads some of its settings.
    from sentbank.train.job import available_workers, run_job

    scaling = available_workers(plan.settings.workers)
    run.claim()
    run_job(partial(_work, plan, run), scaling)


def _work(plan: Plan, run: RunFolder, team: "Team") -> None:
    from sentbank.train.self_training import run_stages

    if not run.is_claimed():
        raise SentbankError(f"A training worker cannot see {run.url}. Give an --out that all nodes share, like s3://….")
    run_stages(plan, run, team)


def _write_results(task: Task, plan: Plan, candidates: pa.Table, run: RunFolder) -> TrainResult:
    from sentbank.train.findings import read_findings
    from sentbank.train.report import render_report

    findings = read_findings(task, plan, candidates, run)
    parquet = pa.BufferOutputStream()
    pq.write_table(findings.pseudo_labels, parquet, compression="zstd")
    run.publish(
        plan.student_stage,
        metrics=findings.result.model_dump_json(indent=2) + "\n",
        report=render_report(findings),
        pseudo_labels=parquet.getvalue().to_pybytes(),
    )
    run.drop_stages_except(plan.stages)
    return findings.result

"""A training run as the user's process sees it: check the input, retrieve, run the job, write the results."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.urls import public_name
from sentbank.train.examples import Examples
from sentbank.train.plan import Plan, Trial
from sentbank.train.pretrained import find_model, require_one_sided_attention
from sentbank.train.results import TrainResult
from sentbank.train.run_folder import RunFolder
from sentbank.train.settings import TrainSettings
from sentbank.train.tags import spaced
from sentbank.train.tasks import Task, load_task
from sentbank.train.teachers.names import find_members, split_teacher

if TYPE_CHECKING:
    from sentbank.train.team import Team

# (texts, labels, k, mode, texts to leave out) -> at most k distinct sentences: id, text, score, source.
FindCandidates = Callable[[list[str], list[str], int, str, list[str]], pa.Table]
Work = Callable[["Team"], None]
# (work, the number of workers that was asked for, what to call once it is sure that they can start).
RunJob = Callable[[Work, int | None, Callable[[], None]], None]

_CANDIDATES = pa.schema({"id": pa.int64(), "text": pa.large_string(), "score": pa.float32(), "source": pa.string()})


def self_train(
    settings: TrainSettings, out: str | os.PathLike[str], find_candidates: FindCandidates, run_job: RunJob
) -> TrainResult:
    """Train a baseline, a teacher and a student for each seed. Write a model, its metrics and its report to `out`.

    Stages that an earlier run finished with the same inputs are not repeated.
    """
    seeds = range(settings.seed, settings.seed + settings.seeds)
    seeded = [settings.model_copy(update={"seed": seed}) for seed in seeds]
    tasks = [load_task(each) for each in seeded]
    run = RunFolder(out)
    targets = (settings.target, settings.target_labels)
    models = (settings.student, *(name for _, name in split_teacher(settings.teacher)))
    run.check_nothing_is_at_risk(filter(None, (settings.train, settings.dev, settings.test, *targets, *models)))
    tagging = tasks[0].gold.tagging
    student = find_model(settings.student, "--student")
    if tagging and settings.method == "cvt":
        require_one_sided_attention(student)
    teachers = find_members(settings.teacher, student, tagging)

    trials = []
    for each, task in zip(seeded, tasks, strict=True):
        started = time.monotonic()
        candidates = _candidates(task, each, find_candidates)
        plan = Plan(
            settings=each,
            teachers=teachers,
            student=student,
            gold=task.answers(task.gold),
            gold_in_target=task.gold_in_target,
            dev=task.answers(task.dev),
            scored_texts=task.scored.texts,
            candidates=candidates["text"].to_pylist(),
        )
        trials.append(Trial(task, plan, candidates, time.monotonic() - started))

    stages = [stage for trial in trials for stage in trial.plan.stages]
    finished = sum(run.finished(stage) is not None for stage in stages)
    notice(
        f"Training on {len(tasks[0].gold):,} labelled examples of {len(tasks[0].classes)} "
        f"{'tags' if tagging else 'classes'} and {len(trials[0].candidates):,} unlabelled texts"
        + (f"; {finished} of {len(stages)} stages are done already" if finished else "")
    )
    if finished < len(stages):
        run_job(partial(_work, [trial.plan for trial in trials], run), settings.workers, run.claim)
    result = _write_results(trials, run)
    run.drop_stages_except(stages)
    return result


def on_ray(connect: Callable[[], object], work: Work, workers: int | None, begin: Callable[[], None]) -> None:
    """A `RunJob`, given a function that starts or joins Ray."""
    connect()  # Before Ray is imported, which is when it reads some of its settings.
    from sentbank.train.job import available_workers, run_job

    scaling = available_workers(workers)
    begin()
    run_job(work, scaling)


def in_this_process(work: Work, workers: int | None, begin: Callable[[], None]) -> None:
    """A `RunJob` without Ray."""
    from sentbank.train.team import Team

    begin()
    work(Team.on_this_machine())


def _candidates(task: Task, settings: TrainSettings, find_candidates: FindCandidates) -> pa.Table:
    """The target's own text, which has no id or score, then what the bank has that is like it, or like the gold."""
    queries = Examples(task.target, [""] * len(task.target)) if task.target else task.gold
    if settings.mode == "per-sentence":  # Further queries would get no turn.
        queries = queries.take(np.random.default_rng(0).permutation(len(queries))[: settings.candidates])
    source = public_name(settings.target or "")
    found = pa.Table.from_pylist([{"text": text, "source": source} for text in task.target], _CANDIDATES)
    if settings.candidates:
        unseen = list(dict.fromkeys(task.dev.texts + task.scored.texts))
        fetched = find_candidates(queries.texts, queries.groups, settings.candidates, settings.mode, unseen)
        # In id order, stages keep their names when scores differ in the last digit.
        found = pa.concat_tables([found, fetched.sort_by("id").select(_CANDIDATES.names).cast(_CANDIDATES)])
    if len(found) == 0:
        raise SentbankError("The bank has no sentences besides the dev and test examples. Ingest more text.")
    if task.gold.tagging:
        found = found.set_column(1, "text", pa.array(map(spaced, found["text"].to_pylist()), pa.large_string()))
    return found


def _work(plans: list[Plan], run: RunFolder, team: "Team") -> None:
    from sentbank.train.stages import run_stages

    if not run.is_claimed():
        raise SentbankError(f"A training worker cannot see {run.url}. Give an --out that all nodes share, like s3://….")
    run_stages(plans, run, team)


def _write_results(trials: list[Trial], run: RunFolder) -> TrainResult:
    from sentbank.train.findings import read_findings
    from sentbank.train.report import render_report

    findings = read_findings(trials, run)
    parquet = pa.BufferOutputStream()
    pq.write_table(findings.pseudo_labels, parquet, compression="zstd")
    run.publish(
        trials[0].plan.model_stages[findings.result.delivered],
        metrics=findings.result.model_dump_json(indent=2) + "\n",
        report=render_report(findings),
        pseudo_labels=parquet.getvalue().to_pybytes(),
    )
    return findings.result

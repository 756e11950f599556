"""What the finished stages found, read back from the run's folder. Only here do predictions meet the test labels."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from sentbank.bank.urls import public_name
from sentbank.train.plan import Plan, Trial
from sentbank.train.results import (
    CHECKS,
    CONTROLS,
    INSIGHTS,
    KEPT,
    LOGITS,
    TEACHER,
    Checks,
    Comparison,
    Counts,
    Insights,
    Scores,
    SeedResult,
    TrainResult,
)
from sentbank.train.run_folder import RunFolder
from sentbank.train.scoring import answer_places
from sentbank.train.selection import group_probabilities
from sentbank.train.settings import TASK_FILES
from sentbank.train.tags import in_iob2
from sentbank.train.teachers.names import Member


@dataclass(frozen=True)
class Findings:
    """Apart from `result`, these are the first seed's."""

    result: TrainResult
    candidates: pa.Table
    pseudo_labels: pa.Table
    gold_labels: list[str]
    confusion: np.ndarray  # The student's: (true class, predicted class).
    checks: dict[str, Checks]
    insights: Insights


def candidate_probabilities(plan: Plan, run: RunFolder) -> np.ndarray:
    logits = [run.array(stage, LOGITS) for stage, _ in plan.labelling_stages]
    return softmax(np.concatenate([np.zeros((0, len(plan.classes)), np.float32), *logits]), axis=1)


def read_findings(trials: list[Trial], run: RunFolder) -> Findings:
    task, plan, candidates = trials[0].task, trials[0].plan, trials[0].candidates
    checks = [_checks(trial.plan, run) for trial in trials]
    runs = [_seed_result(trial, checked, run) for trial, checked in zip(trials, checks, strict=True)]
    seconds = Counter({"retrieval": sum(trial.retrieval_seconds for trial in trials)})
    for stage in (stage for trial in trials for stage in trial.plan.stages):
        seconds.update({stage.partition("-")[0]: run.receipt(stage).seconds})
    kept = run.array(plan.student_stage, KEPT) if plan.settings.has_teacher else np.zeros(0, int)
    files = plan.settings.model_dump(include=set(TASK_FILES), exclude_none=True)
    result = TrainResult(
        **dict(_over_seeds(runs, fmean)),
        spread=_over_seeds(runs, stdev) if len(runs) > 1 else None,
        runs=tuple(runs),
        delivered=runs[0].delivered,
        split=task.split,
        classes=task.classes,
        counts=Counts(
            gold=len(task.gold), dev=len(task.dev), scored=len(task.scored), candidates=len(candidates), kept=len(kept)
        ),
        seconds={kind: round(total, 1) for kind, total in seconds.items()},
        out=run.url,
        settings=plan.settings.model_copy(update={name: public_name(url) for name, url in files.items()}),
    )
    confusion = np.zeros((len(task.classes),) * 2, int)
    np.add.at(confusion, (task.answers(task.scored).labels, run.array(plan.student_stage, LOGITS).argmax(axis=1)), 1)
    places = answer_places(plan.candidates, plan.tagging)
    stage = plan.student_stage
    return Findings(
        result=result,
        candidates=candidates,
        pseudo_labels=_pseudo_labels(candidates.take(kept), candidate_probabilities(plan, run)[places[kept]], plan),
        gold_labels=task.gold.answers,
        confusion=confusion,
        checks=checks[0],
        insights=Insights.model_validate_json(run.read(stage, INSIGHTS) if run.holds(stage, INSIGHTS) else "{}"),
    )


def _checks(plan: Plan, run: RunFolder) -> dict[str, Checks]:
    stages = plan.model_stages
    return {role: Checks.model_validate_json(run.read(stages[role], CHECKS)) for role in ("baseline", "student")}


def _seed_result(trial: Trial, checked: dict[str, Checks], run: RunFolder) -> SeedResult:
    plan, truth = trial.plan, trial.task.answers(trial.task.scored)
    scores = {role: truth.score(run.array(stage, LOGITS)) for role, stage in plan.model_stages.items()}
    baseline, student = (checks.chosen for checks in checked.values())
    teachers = json.loads(run.read(plan.teacher_stage, TEACHER)) if plan.settings.has_teacher else []
    controls: Any = run.array(plan.student_stage, CONTROLS) if run.holds(plan.student_stage, CONTROLS) else {}
    return SeedResult(
        baseline=scores["baseline"],
        teacher=scores.get("teacher"),
        student=scores["student"],
        seed=plan.settings.seed,
        delivered="baseline" if baseline and student and student.score < baseline.score else "student",
        teachers={str(Member(**about["member"])): round(about["share"], 3) for about in teachers},
        controls={name: truth.score(controls[name]) for name in controls},
    )


def _over_seeds(runs: list[SeedResult], summarise: Callable[[list[float]], float]) -> Comparison:
    def summary(role: str) -> Scores:
        scores = [run.models[role].model_dump(exclude_none=True) for run in runs]
        return Scores(**{measure: summarise([each[measure] for each in scores]) for measure in scores[0]})

    teacher = summary("teacher") if runs[0].teacher else None
    return Comparison(baseline=summary("baseline"), teacher=teacher, student=summary("student"))


def _pseudo_labels(sentences: pa.Table, probabilities: np.ndarray, plan: Plan) -> pa.Table:
    labels = pa.array(plan.classes).take(probabilities.argmax(axis=1))
    spread = pa.FixedSizeListArray.from_arrays(probabilities.ravel(), len(plan.classes))
    taught = {"label": labels, "confidence": probabilities.max(axis=1), "probabilities": spread}
    if plan.tagging:
        places = answer_places(sentences["text"].to_pylist(), tagging=True)
        offsets = np.append(places.starts, len(probabilities)).astype(np.int32)
        tags = pa.ListArray.from_arrays(offsets, labels).to_pylist()
        taught = {
            "tags": pa.array(map(in_iob2, tags), pa.list_(pa.string())),
            "confidence": group_probabilities(probabilities, places, tagging=True).max(axis=1).astype(np.float32),
            "probabilities": pa.ListArray.from_arrays(offsets, spread),
        }
    columns = {name: sentences[name] for name in ("id", "text")} | taught
    columns |= {name: sentences[name] for name in ("score", "source")}
    return pa.table(columns, metadata={"classes": json.dumps(plan.classes)})

"""What the finished stages found, read back from the run's folder. Only here do predictions meet the test labels."""

import json
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import softmax
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score

from sentbank.bank.urls import public_name
from sentbank.train.plan import Plan
from sentbank.train.results import CHECKS, KEPT, LOGITS, WEIGHTS, Checks, Counts, Scores, TrainResult
from sentbank.train.run_folder import RunFolder
from sentbank.train.tasks import Task


@dataclass(frozen=True)
class Findings:
    result: TrainResult
    pseudo_labels: pa.Table
    gold_counts: dict[str, int]
    confusion: np.ndarray  # The student's: (true class, predicted class).
    checks: dict[str, Checks]
    teacher_weights: dict[str, float]


def candidate_probabilities(plan: Plan, run: RunFolder) -> np.ndarray:
    return softmax(np.concatenate([run.array(stage, LOGITS) for stage, _ in plan.labelling_stages]), axis=1)


def score(truth: list[int], predicted: np.ndarray) -> Scores:
    return Scores(
        accuracy=accuracy_score(truth, predicted), macro_f1=f1_score(truth, predicted, average="macro", zero_division=0)
    )


def read_findings(task: Task, plan: Plan, candidates: pa.Table, run: RunFolder) -> Findings:
    stages = {"baseline": plan.baseline_stage, "teacher": plan.teacher_stage, "student": plan.student_stage}
    predicted = {role: run.array(stage, LOGITS).argmax(axis=1) for role, stage in stages.items()}
    truth = task.class_ids(task.scored)
    kept = run.array(plan.student_stage, KEPT)
    seconds: dict[str, float] = {}
    for stage in plan.stages:
        kind = stage.partition("-")[0]
        seconds[kind] = round(seconds.get(kind, 0) + run.receipt(stage).seconds, 1)
    files = plan.settings.model_dump(include={"train", "dev", "test"}, exclude_none=True)
    result = TrainResult(
        baseline=score(truth, predicted["baseline"]),
        teacher=score(truth, predicted["teacher"]),
        student=score(truth, predicted["student"]),
        split=task.split,
        classes=task.classes,
        counts=Counts(
            gold=len(task.gold), dev=len(task.dev), scored=len(truth), candidates=len(candidates), kept=len(kept)
        ),
        seconds=seconds,
        out=run.url,
        settings=plan.settings.model_copy(update={name: public_name(url) for name, url in files.items()}),
    )
    return Findings(
        result=result,
        pseudo_labels=_pseudo_labels(candidates.take(kept), candidate_probabilities(plan, run)[kept], task.classes),
        gold_counts=Counter(task.gold.labels),
        confusion=confusion_matrix(truth, predicted["student"], labels=range(len(task.classes))),
        checks={role: Checks.model_validate_json(run.read(stages[role], CHECKS)) for role in ("baseline", "student")},
        teacher_weights=json.loads(run.read(plan.teacher_stage, WEIGHTS)),
    )


def _pseudo_labels(sentences: pa.Table, probabilities: np.ndarray, classes: list[str]) -> pa.Table:
    probabilities = probabilities.astype(np.float32)
    columns = {
        "id": sentences["id"],
        "text": sentences["text"],
        "label": pa.array(classes).take(probabilities.argmax(axis=1)),
        "confidence": probabilities.max(axis=1),
        "probabilities": pa.FixedSizeListArray.from_arrays(probabilities.ravel(), len(classes)),
        "score": sentences["score"],
        "source": sentences["source"],
    }
    return pa.table(columns, metadata={"classes": json.dumps(classes)})

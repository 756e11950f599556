"""Self-training on public tasks. Each task takes one thread, so run as many at once as there are cores.

    python -m benchmarks.train TASKS_FOLDER BANK WORK_FOLDER RUN...

A RUN is a few-shot task (sst2, sst5, cr, imp, trec), `wnut17`, or `distil:TASK`. Recorded results are not run again.
"""

import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import torch

from benchmarks.measure import record, recorded
from benchmarks.train_tasks import SEEDS, few_shot_settings, summary
from sentbank.api.models import bank_for_training
from sentbank.train.models import open_predictor
from sentbank.train.pipeline import in_this_process, self_train
from sentbank.train.settings import TrainSettings
from sentbank.train.team import Team

DEFAULTS = TrainSettings(train="unused")
# Twice the time on one thread, so that `auto` chooses as it does by default on two cores.
ONE_THREAD = {"teacher_seconds": 2 * DEFAULTS.teacher_seconds}
# In this order, each reuses the stages that it shares with the one before.
VARIANTS = {
    "default": {},
    "default, random text": {"mode": "random"},
    "alike": {"teacher": DEFAULTS.student, "candidates": 3000},
    "alike, random text": {"teacher": DEFAULTS.student, "candidates": 3000, "mode": "random"},
    "paper": {"teacher": "baseline", "labels": "hard", "candidates": 3000, "keep": 0.5},
}
WITH_BOTH_CONTROLS = ("sst2", "trec")


def run(file: str, key: str, settings: TrainSettings, bank: str, out: Path) -> None:
    if key not in recorded(file):
        record(file, key, summary(self_train(settings, out, bank_for_training(bank), in_this_process)))


def few_shot(tasks: Path, bank: str, work: Path, name: str) -> None:
    usual = few_shot_settings(tasks, name, work) | ONE_THREAD | {"seeds": len(SEEDS)}
    for variant, changes in VARIANTS.items():
        if name in WITH_BOTH_CONTROLS or variant != "default, random text":
            run("train-few-shot", f"{name}/{variant}", TrainSettings(**usual | changes), bank, work / name)


def tagging(tasks: Path, bank: str, work: Path) -> None:
    settings = TrainSettings(**few_shot_settings(tasks, "wnut17", work) | ONE_THREAD, seeds=len(SEEDS))
    run("train-few-shot", "wnut17/default", settings, bank, work / "wnut17")


def distil(tasks: Path, bank: str, work: Path, name: str) -> None:
    if name in recorded("train-distil"):
        return
    files = {split: tasks / name / f"{split}.tsv" for split in ("train", "dev", "test")}
    settings = TrainSettings(**files, **ONE_THREAD, candidates=30_000)
    result = self_train(settings, work / f"distil-{name}", bank_for_training(bank), in_this_process)
    student = open_predictor(Path(result.out, "model"))
    texts = pq.read_table(Path(result.out, "pseudo_labels.parquet"))["text"].to_pylist()[::10]
    started = time.perf_counter()
    student.logits(texts, Team())
    rates = {
        "student": round(len(texts) / (time.perf_counter() - started)),
        "teacher": round(result.counts.candidates / result.seconds["labelling"]),
    }
    record("train-distil", name, summary(result) | {"sentences_a_second": rates})


if __name__ == "__main__":
    torch.set_num_threads(1)
    tasks, bank, work, *names = sys.argv[1:]
    for name in names:
        if name == "wnut17":
            tagging(Path(tasks), bank, Path(work))
        else:
            (distil if ":" in name else few_shot)(Path(tasks), bank, Path(work), name.removeprefix("distil:"))

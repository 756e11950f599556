"""Training speed beside the Hugging Face Trainer, and the time of a default run. Needs `pip install accelerate`.

    python -m benchmarks.train_speed TASKS_FOLDER BANK WORK_FOLDER

Run it on an idle machine. Every system trains the default student for one epoch on the same sentences, 32 at a time,
from tokens. The Trainer gets each of its switches that helps.
"""

import json
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from benchmarks.measure import save, timed
from benchmarks.train_tasks import few_shot_settings
from sentbank.train.examples import read_examples
from sentbank.train.loop import Schedule, fit
from sentbank.train.models import Classifier, switch_off_dropout
from sentbank.train.pretrained import find_model
from sentbank.train.settings import TrainSettings
from sentbank.train.team import Team

STUDENT = TrainSettings(train="unused").student
SENTENCES = 1280
BATCH_SIZE = 32


def ours(texts: list[str], labels: np.ndarray, *, dropout: bool) -> float:
    model = Classifier.start(find_model(STUDENT, "--student"), ["0", "1"], 128, seed=0)
    if not dropout:
        switch_off_dropout(model)
    tokens, started = model.tokenize(texts), time.perf_counter()
    fit(model, tokens, labels, Schedule(learning_rate=1e-4, epochs=1, batch_size=BATCH_SIZE, seed=0), Team())
    return time.perf_counter() - started


def trainer(texts: list[str], labels: np.ndarray, work: Path, **switches: object) -> float:
    tokenizer, model = (
        AutoTokenizer.from_pretrained(STUDENT),
        AutoModelForSequenceClassification.from_pretrained(STUDENT),
    )
    rows = [
        {**tokenizer(text, truncation=True, max_length=128), "label": y} for text, y in zip(texts, labels, strict=True)
    ]
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(work, per_device_train_batch_size=BATCH_SIZE, num_train_epochs=1, **quiet, **switches)
    return Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer).train().metrics["train_runtime"]


def default_run(tasks: Path, bank: str, work: Path) -> dict[str, object]:
    options = [f"--{name}={value}" for name, value in few_shot_settings(tasks, "sst2", work).items()]
    shutil.rmtree(out := work / "default-run", ignore_errors=True)
    seconds = timed("sentbank", "train", bank, *options, "--out", out)
    metrics = json.loads((out / "metrics.json").read_text())
    return {"seconds": seconds, "stages": metrics["seconds"], "student": metrics["student"]["accuracy"]}


if __name__ == "__main__":
    tasks, bank, work = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    examples = read_examples(tasks / "sst2/train.tsv")
    examples = examples.take(np.random.default_rng(0).permutation(len(examples))[:SENTENCES])
    data = examples.texts, np.unique(examples.labels, return_inverse=True)[1]
    by_length = {"train_sampling_strategy": "group_by_length"}
    systems = {
        "Trainer": partial(trainer, *data, work),
        "Trainer, by length": partial(trainer, *data, work, **by_length),
        "Trainer, by length, bfloat16": partial(trainer, *data, work, bf16=True, **by_length),
        "sentbank, with dropout": partial(ours, *data, dropout=True),
        "sentbank's student": partial(ours, *data, dropout=False),
    }
    rates = {name: round(SENTENCES / system(), 1) for name, system in systems.items()}
    print(rates, flush=True)
    save("train-speed", {"sentences_a_second": rates, "default_run": default_run(tasks, bank, work)})

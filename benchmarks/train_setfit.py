"""SetFit on the labels that `sentbank train --shots 20` draws, with the same backbone. Needs `pip install setfit`.

    python -m benchmarks.train_setfit TASKS_FOLDER WORK_FOLDER

SetFit keeps its defaults, but makes no more than its paper's 40 pairs for each example. The dev labels choose how
strongly its head is regularised, and whether the head leans towards the classes that are commoner in dev.
"""

import os
import sys
from functools import partial
from itertools import product
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")

import numpy as np
import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.measure import record, recorded
from benchmarks.train_tasks import SEEDS, TASKS, few_shot_settings
from sentbank.train.batches import without_much_padding
from sentbank.train.settings import TrainSettings
from sentbank.train.tasks import load_tasks

PAPER_ITERATIONS = 20


def in_pieces(network, forward, input_ids, attention_mask, **_):
    """The same states as one padded pass gives, in about half the time. Only SetFit's accuracy is compared."""
    lengths, words = attention_mask.sum(1).numpy(), network.get_input_embeddings()(input_ids)
    states = torch.zeros_like(words)
    for rows in without_much_padding(np.arange(len(lengths)), lengths):
        part = (torch.from_numpy(rows), slice(lengths[rows].max()))
        states[part] = forward(inputs_embeds=words[part], attention_mask=attention_mask[part]).last_hidden_state
    return BaseModelOutput(last_hidden_state=states)


def run(settings: TrainSettings, work: Path) -> dict[str, float]:
    task = load_tasks(settings)[settings.seed]
    gold, dev, test = (np.array(task.answers(part).labels) for part in (task.gold, task.dev, task.scored))
    model = SetFitModel.from_pretrained(settings.student)
    model.model_body.max_seq_length = settings.max_tokens
    network = model.model_body[0].auto_model
    network.forward = partial(in_pieces, network, network.forward)
    arguments = TrainingArguments(
        output_dir=str(work / "setfit"),
        num_iterations=PAPER_ITERATIONS if len(task.classes) > 2 else None,
        seed=settings.seed,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    Trainer(model, arguments, train_dataset=Dataset.from_dict({"text": task.gold.texts, "label": gold})).train()

    vectors = [model.encode(part.texts) for part in (task.gold, task.dev, task.scored)]
    heads = [model.model_head, *(LogisticRegression(C=c, max_iter=1000).fit(vectors[0], gold) for c in (10, 100))]
    leaning = np.log(np.bincount(dev, minlength=len(task.classes)) + 1)
    choices = [
        [(head.predict_log_proba(part) + lean * leaning).argmax(axis=1) for part in vectors[1:]]
        for head, lean in product(heads, (0, 1))
    ]
    _, predicted = max(choices, key=lambda choice: accuracy_score(dev, choice[0]))
    return {
        "accuracy": accuracy_score(test, predicted),
        "macro_f1": f1_score(test, predicted, average="macro"),
        "accuracy_without_dev": accuracy_score(test, choices[0][1]),
    }


if __name__ == "__main__":
    tasks, work = map(Path, sys.argv[1:])
    for seed, name in product(SEEDS, TASKS):
        if f"{name}/{seed}" not in recorded("train-setfit"):
            settings = TrainSettings(**few_shot_settings(tasks, name, work), seed=seed)
            record("train-setfit", f"{name}/{seed}", run(settings, work))

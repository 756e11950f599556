"""What the training benchmarks share: the few-shot protocol."""

import csv
from pathlib import Path

import numpy as np

from sentbank.train.examples import Examples, read_examples
from sentbank.train.results import TrainResult

TASKS = ("sst2", "sst5", "cr", "imp", "trec")
SEEDS = (0, 1, 2)
SHOTS = 20
TAGGED_SENTENCES = 200
DEV_LABELS = 200


def few_shot_settings(tasks: Path, name: str, work: Path) -> dict[str, object]:
    """The whole test file, and the same 200 dev examples, in their natural proportions, for every system."""
    train, dev, test = (next((tasks / name).glob(f"{split}.*")) for split in ("train", "dev", "test"))
    examples, few = read_examples(dev), work / f"{name}-dev{dev.suffix}"
    examples = examples.take(np.random.default_rng(0).permutation(len(examples))[:DEV_LABELS])
    work.mkdir(parents=True, exist_ok=True)
    write_examples(examples, few)
    return {"train": train, "dev": few, "test": test, "shots": TAGGED_SENTENCES if examples.tagging else SHOTS}


def write_examples(examples: Examples, path: Path) -> None:
    rows = zip(examples.texts, examples.labels, strict=True)
    if examples.tagging:
        sentences = [zip(text.split(" "), tags.split("\t"), strict=True) for text, tags in rows]
        path.write_text("\n".join("".join(f"{word}\t{tag}\n" for word, tag in words) for words in sentences))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="\t").writerows([("text", "label"), *rows])


def summary(result: TrainResult) -> dict[str, object]:
    """Each seed's headline score in percent, and what it took."""
    scores = {role: [round(100 * run.models[role].headline, 2) for run in result.runs] for role in result.models}
    chosen = {"delivered": [run.delivered for run in result.runs], "teachers": [run.teachers for run in result.runs]}
    return scores | chosen | {"counts": result.counts.model_dump(), "seconds": result.seconds}

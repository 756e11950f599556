"""The methods of adaptation on public tasks, with a MiniLM student. Each run takes one thread.

    python -m benchmarks.adapt TASKS_FOLDER BANK WORK_FOLDER SEEDS RUN...

A RUN is `weights`, `cvt`, `pheme:EVENT`, `amazon:DOMAIN`, `ablations:DOMAIN`, `pivots:SOURCE:TARGET` or
`few:SOURCE:TARGET`. No target label chooses anything. Settings were tuned on movie2 to camera, and on
germanwings-crash. Recorded results are not run again.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.measure import record, recorded
from benchmarks.train import DEFAULTS, ONE_THREAD
from benchmarks.train_tasks import few_shot_settings, summary, write_examples
from examples.bigcn_rumours import leave_out, load_threads
from sentbank.api.models import bank_for_training
from sentbank.train.examples import Examples, read_examples
from sentbank.train.loop import Schedule, fit
from sentbank.train.methods.adaptation import WithFeatures
from sentbank.train.methods.domains import Subset, read
from sentbank.train.methods.instance_weights import CachedHead, learn_weights
from sentbank.train.models import Classifier
from sentbank.train.pipeline import in_this_process, self_train
from sentbank.train.pretrained import find_model
from sentbank.train.settings import TrainSettings
from sentbank.train.team import Team

AMAZON = ("books", "dvd", "electronics", "kitchen")
# Labelled source examples, and unlabelled target ones.
REVIEWS = (900, 800)
SENTENCES = (2000, 1000)
SCORED = 1000
SMALL = {"quick_baseline": True, "candidates": 0, "max_tokens": 64, **ONE_THREAD}
# The paper's ablations, which have 100 target labels.
PARTS = {
    "whole": [],
    "no adversary": ["adversary"],
    "no meta constructor": ["meta-constructor"],
    "neither": ["adversary", "meta-constructor"],
}


def sample(files: list[Path], count: int | None) -> Examples:
    parts = list(map(read_examples, files))
    joined = Examples([text for part in parts for text in part.texts], [y for part in parts for y in part.labels])
    return joined.take(np.random.default_rng(0).permutation(len(joined))[:count])


class Benchmark:
    def __init__(self, tasks: str, bank: str, work: str, seeds: str) -> None:
        self.tasks, self.bank, self.work, self.seeds = Path(tasks), bank, Path(work), int(seeds)
        self.work.mkdir(parents=True, exist_ok=True)
        self.threads = cache(lambda: load_threads(self.tasks / "pheme"))

    def train(self, key: str, folder: str, **settings: object) -> None:
        if len(recorded("adapt").get(key, {}).get("student", ())) < self.seeds:
            chosen = TrainSettings(**settings, seeds=self.seeds)
            result = self_train(chosen, self.work / folder, bank_for_training(self.bank), in_this_process)
            runs = result.runs
            controls = {
                name: [round(100 * run.controls[name].accuracy, 2) for run in runs] for name in runs[0].controls
            }
            record("adapt", key, summary(result) | controls)

    def files(self, name: str, **roles: Examples) -> dict[str, Path]:
        for role, examples in roles.items():
            write_examples(examples, self.work / f"{name}-{role}.tsv")
        return {role: self.work / f"{name}-{role}.tsv" for role in roles}

    def reviews(self, domain: str) -> dict[str, object]:
        folder = self.tasks / "amazon"
        source = [folder / other / "train.tsv" for other in AMAZON if other != domain]
        texts = np.random.default_rng(0).permutation((folder / domain / "unlabeled.txt").read_text().splitlines())
        target = Examples(texts[: REVIEWS[1]].tolist(), [""] * REVIEWS[1])
        # The target's own training file trains nothing here, and its test file alone has only 400 reviews.
        scored = sample([folder / domain / "test.tsv", folder / domain / "train.tsv"], SCORED)
        return self.files(domain, train=sample(source, REVIEWS[0]), target=target, test=scored) | SMALL

    def sentences(self, source: str, target: str, texts: int = SENTENCES[1]) -> dict[str, object]:
        folder = self.tasks / "yu_jiang"
        unlabelled = sample([folder / target / "train.tsv"], texts).texts
        return SMALL | self.files(
            f"{source}-{target}",
            train=sample([folder / source / "train.tsv"], SENTENCES[0]),
            target=Examples(unlabelled, [""] * len(unlabelled)),
            test=sample([folder / target / "test.tsv", folder / target / "dev.tsv"], SCORED),
        )

    def amazon(self, domain: str) -> None:
        methods = {"DANN": {"method": "dann"}, "DaMSTF": {"method": "damstf"}}
        for name, changes in (methods | {"plain self-training": {"teacher": "baseline"}, "default": {}}).items():
            self.train(f"amazon/{domain}/{name}", domain, **self.reviews(domain), **changes)

    def ablations(self, domain: str) -> None:
        few = self.files(domain, target_labels=sample([self.tasks / "amazon" / domain / "dev.tsv"], 100))
        for name, without in PARTS.items():
            settings = self.reviews(domain) | few | {"method": "damstf", "without": without}
            self.train(f"ablations/{domain}/{name}", domain, **settings)

    def pivots(self, source: str, target: str) -> None:
        self.train(f"pivots/{source}/{target}", f"{source}-{target}", **self.sentences(source, target), method="pivots")

    def few(self, source: str, target: str) -> None:
        key, folder = f"few/{source}/{target}", f"{source}-{target}"
        self.train(f"{key}/all text", folder, **self.sentences(source, target))
        self.train(f"{key}/50 texts", folder, **self.sentences(source, target, 50))
        widened = self.sentences(source, target, 50) | {"candidates": DEFAULTS.candidates}
        self.train(f"{key}/50 texts and the default from the bank", folder, **widened)

    def cvt(self) -> None:
        settings = few_shot_settings(self.tasks, "wnut17", self.work)
        self.train("cvt/wnut17", "wnut17", **settings, method="cvt", candidates=2000)

    def pheme(self, event: str) -> None:
        for seed in range(self.seeds):
            if f"pheme/{event}/{seed}" not in recorded("adapt"):
                record("adapt", f"pheme/{event}/{seed}", leave_out(self.threads(), event, seed))

    def weights(self) -> None:
        """A model learns 1,000 labels of which 30% are flipped, and then they are weighed against 100 right ones."""
        examples, areas = sample([self.tasks / "yu_jiang/laptop/train.tsv"], 1100), []
        for seed in range(self.seeds):
            rng, team = np.random.default_rng(seed), Team()
            rows, clean = np.split(rng.permutation(1100), [1000])
            flipped = np.isin(np.arange(1100), rows[:300])
            targets = np.eye(2, dtype=np.float32)[np.unique(examples.labels, return_inverse=True)[1] ^ flipped]
            model = Classifier.start(find_model(DEFAULTS.student, "--student"), ["0", "1"], 64, seed)
            tokens, schedule = (
                model.tokenize(examples.texts),
                Schedule(learning_rate=1e-4, epochs=2, batch_size=32, seed=seed),
            )
            fit(model, Subset(tokens, rows), targets[rows], schedule, team)
            head = CachedHead(read(WithFeatures(model), tokens, np.arange(1100), team))
            weights = learn_weights(head, head, targets, rows, clean, np.zeros(1100, np.float32), 0.1, rng, team)
            areas.append(round(roc_auc_score(~flipped[rows], weights[rows]), 3))
        record("adapt", "weights", {"AUC": areas})


if __name__ == "__main__":
    torch.set_num_threads(1)
    benchmark = Benchmark(*sys.argv[1:5])
    for name, *arguments in (run.split(":") for run in sys.argv[5:]):
        getattr(benchmark, name)(*arguments)

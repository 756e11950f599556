"""The methods of adaptation on public tasks, with a MiniLM student. Each run takes one thread.

    python -m benchmarks.adapt TASKS_FOLDER BANK WORK_FOLDER SEEDS RUN...

A RUN is `weights`, `cvt`, `pheme:EVENT`, `amazon:DOMAIN`, `ablations:DOMAIN`, `pivots:SOURCE:TARGET` or
`few:SOURCE:TARGET`. No target label chooses anything. Recorded results are not run again.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.train import DEFAULTS, ONE_THREAD
from benchmarks.train_tasks import few_shot_settings, record, recorded, summary, write_examples
from examples.bigcn_rumours import leave_out, load_threads
from sentbank.api.models import candidate_finder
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
SOURCE_EXAMPLES = 900
TARGET_TEXTS = 800
SMALL = {"quick_baseline": True, "candidates": 0, "max_tokens": 64, **ONE_THREAD}
PARTS = {"no adversary": ["adversary"], "no weights": ["weights"], "neither": ["adversary", "weights"]}


def sample(files: list[Path], count: int | None) -> Examples:
    parts = list(map(read_examples, files))
    joined = Examples([text for part in parts for text in part.texts], [y for part in parts for y in part.labels])
    return joined.take(np.random.default_rng(0).permutation(len(joined))[:count])


class Benchmark:
    def __init__(self, tasks: str, bank: str, work: str, seeds: str) -> None:
        self.tasks, self.bank, self.work, self.seeds = Path(tasks), bank, Path(work), int(seeds)
        self.threads = cache(lambda: load_threads(self.tasks / "pheme"))

    def train(self, key: str, folder: str, **settings: object) -> None:
        if len(recorded("adapt").get(key, {}).get("student", ())) < self.seeds:
            chosen = TrainSettings(**settings, seeds=self.seeds)
            result = self_train(chosen, self.work / folder, candidate_finder(self.bank), in_this_process)
            runs = result.runs
            controls = {
                name: [round(100 * run.controls[name].accuracy, 2) for run in runs] for name in runs[0].controls
            }
            record("adapt", key, summary(result) | controls)

    def files(self, name: str, source: list[Path], target: list[str], test: list[Path]) -> dict[str, Path]:
        files = {role: self.work / f"{name}-{role}.tsv" for role in ("train", "target", "test")}
        write_examples(sample(source, SOURCE_EXAMPLES), files["train"])
        write_examples(Examples(target, [""] * len(target)), files["target"])
        write_examples(sample(test, 1000), files["test"])
        return files

    def reviews(self, domain: str) -> dict[str, object]:
        folder = self.tasks / "amazon"
        source = [folder / other / "train.tsv" for other in AMAZON if other != domain]
        texts = np.random.default_rng(0).permutation((folder / domain / "unlabeled.txt").read_text().splitlines())
        return self.files(domain, source, texts[:TARGET_TEXTS].tolist(), [folder / domain / "test.tsv"]) | SMALL

    def sentences(self, source: str, target: str, texts: int = TARGET_TEXTS) -> dict[str, object]:
        folder = self.tasks / "yu_jiang"
        unlabelled, test = sample([folder / target / "train.tsv"], texts).texts, [folder / target / "test.tsv"]
        return self.files(f"{source}-{target}", [folder / source / "train.tsv"], unlabelled, test) | SMALL

    def amazon(self, domain: str) -> None:
        methods = {"DANN": {"method": "dann"}, "DaMSTF": {"method": "damstf"}}
        for name, changes in (methods | {"plain self-training": {"teacher": "baseline"}, "default": {}}).items():
            self.train(f"amazon/{domain}/{name}", domain, **self.reviews(domain), **changes)

    def ablations(self, domain: str) -> None:
        for name, without in PARTS.items():
            self.train(
                f"amazon/{domain}/DaMSTF, {name}", domain, **self.reviews(domain), method="damstf", without=without
            )

    def pivots(self, source: str, target: str) -> None:
        self.train(f"pivots/{source}/{target}", f"{source}-{target}", **self.sentences(source, target), method="pivots")

    def few(self, source: str, target: str) -> None:
        key, folder = f"few/{source}/{target}", f"{source}-{target}"
        self.train(f"{key}/all text", folder, **self.sentences(source, target))
        self.train(f"{key}/50 texts", folder, **self.sentences(source, target, 50))
        self.train(f"{key}/50 texts and the bank", folder, **self.sentences(source, target, 50) | {"candidates": 2000})

    def cvt(self) -> None:
        settings = few_shot_settings(self.tasks, "wnut17", self.work)
        self.train("cvt/wnut17", "wnut17", **settings, method="cvt", candidates=2000)

    def pheme(self, event: str) -> None:
        for seed in range(self.seeds):
            if f"pheme/{event}/{seed}" not in recorded("adapt"):
                record("adapt", f"pheme/{event}/{seed}", leave_out(self.threads(), event, seed))

    def weights(self) -> None:
        """A model learns 1,000 labels of which 30% are flipped, and then they are weighed against 100 right ones."""
        examples, areas = sample([self.tasks / "sst2/train.tsv"], 1100), []
        for seed in range(self.seeds):
            rng, team = np.random.default_rng(seed), Team()
            rows, clean = np.split(rng.permutation(1100), [1000])
            flipped = np.isin(np.arange(1100), rows[:300])
            targets = np.eye(2, dtype=np.float32)[np.unique(examples.labels, return_inverse=True)[1] ^ flipped]
            model = Classifier.start(find_model(DEFAULTS.student, "--student"), ["0", "1"], 64, seed)
            tokens, schedule = (
                model.tokenize(examples.texts),
                Schedule(learning_rate=5e-5, epochs=1, batch_size=32, seed=seed),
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

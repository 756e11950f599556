"""DaMSTF on a model that sentbank knows nothing of: the BiGCN rumour detector, on PHEME's reply trees.

    python examples/bigcn_rumours.py PHEME_FOLDER EVENT

The event is the target, and the others are the source. A file EVENT.jsonl.gz has a thread on each line:
{"event", "label": "rumour" or not, "posts": [{"text", "parent"}]}, with the root first.
"""

import copy
import gzip
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from torch import nn
from transformers import AutoModel, AutoTokenizer

from sentbank.index.encoders.quiet import quietly
from sentbank.train.batches import Ragged
from sentbank.train.loop import Schedule, fit
from sentbank.train.methods.damstf import damstf
from sentbank.train.methods.domains import Domains, Output, Subset, read
from sentbank.train.team import Team

WORD_VECTORS = "sentence-transformers/all-MiniLM-L6-v2"  # Its frozen word table stands in for GloVe.
MAX_POSTS = 30


@quietly()
def load_threads(folder: Path) -> list[dict]:
    """Each thread with `vectors`: for each post, the TF-IDF-weighted mean of its words' vectors."""
    threads = [json.loads(line) for file in sorted(folder.glob("*.jsonl.gz")) for line in gzip.open(file)]  # noqa: SIM115
    for thread in threads:
        thread["posts"] = thread["posts"][:MAX_POSTS]
    tokenizer = AutoTokenizer.from_pretrained(WORD_VECTORS)
    table = AutoModel.from_pretrained(WORD_VECTORS).get_input_embeddings().weight.detach().numpy()
    posts = tokenizer([post["text"] for thread in threads for post in thread["posts"]]).input_ids
    vectors = (
        TfidfVectorizer(analyzer=list, lowercase=False, vocabulary=range(len(table)), dtype=np.float32).fit_transform(
            posts
        )
        @ table
    )
    vectors = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    for thread, own in zip(threads, Ragged(np.array([len(t["posts"]) for t in threads])).split(vectors), strict=True):
        thread["vectors"] = torch.from_numpy(own)
    return threads


class Trees:
    """The `Inputs` that the loops ask for: lengths, outputs and batches."""

    def __init__(self, threads: list[dict]) -> None:
        self.threads = threads
        self.lengths = np.array([len(thread["posts"]) for thread in threads])
        self.outputs = Ragged(np.ones(len(threads), int))

    def batch(self, rows: np.ndarray) -> dict[str, torch.Tensor]:
        size = self.lengths[rows].max()
        edges = np.zeros((len(rows), size, size), np.float32)
        for place, row in enumerate(rows):
            for child, post in enumerate(self.threads[row]["posts"]):
                edges[place, child, [child, post["parent"] if child and post["parent"] < self.lengths[row] else 0]] = 1
        posts = nn.utils.rnn.pad_sequence([self.threads[row]["vectors"] for row in rows], batch_first=True)
        return {"posts": posts, "edges": torch.from_numpy(edges)}


class Branch(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, width)
        self.root = nn.Linear(inputs, width, bias=False)

    def forward(self, posts: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        degrees = edges.sum(dim=2, keepdim=True)
        spread, present = edges / degrees.clamp(min=1), degrees > 0
        first = (spread @ self.first(posts)).relu()
        second = (spread @ (self.second(first) + self.root(posts[:, :1]))).relu()
        return torch.cat([(second * present).sum(dim=1) / present.sum(dim=1), first[:, 0]], dim=1)


class BiGcn(nn.Module):
    """A `Learner`: it returns features and logits."""

    def __init__(self, inputs: int, width: int = 128) -> None:
        super().__init__()
        self.top_down, self.bottom_up = Branch(inputs, width), Branch(inputs, width)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(4 * width, 2))

    def forward(self, posts: torch.Tensor, edges: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = torch.cat([self.top_down(posts, edges), self.bottom_up(posts, edges.mT)], dim=1)
        return features, self.head(features)


def leave_out(threads: list[dict], event: str, seed: int) -> dict[str, dict[str, float]]:
    """Rumour F1 and macro F1 on the event, whose labels are read only for that."""
    source, target = ([thread for thread in threads if (thread["event"] == event) == side] for side in (False, True))
    labels, truth = (np.array([thread["label"] == "rumour" for thread in part], int) for part in (source, target))
    domains, team = Domains(Trees(source + target), np.eye(2, dtype=np.float32)[labels]), Team.on_this_machine()
    schedule = Schedule(learning_rate=1e-3, epochs=3, batch_size=32, seed=seed)

    def trained(targets: np.ndarray) -> BiGcn:
        torch.manual_seed(seed)
        model = BiGcn(threads[0]["vectors"].shape[1])
        fit(Output(model), Subset(domains.inputs, domains.labelled), targets, schedule, team)
        return model

    models = {
        "source only": trained(domains.targets),
        "class-balanced": trained(domains.targets / (2 * domains.targets.mean(axis=0))),
    }
    models["DaMSTF"] = copy.deepcopy(models["class-balanced"])
    damstf(models["DaMSTF"], domains, replace(schedule, epochs=2), team)
    answers = {
        name: read(model, domains.inputs, domains.unlabelled, team).logits.argmax(axis=1)
        for name, model in models.items()
    }
    return {
        name: {"rumour F1": f1_score(truth, given), "macro F1": f1_score(truth, given, average="macro")}
        for name, given in (answers | {"always rumour": np.ones_like(truth)}).items()
    }


if __name__ == "__main__":
    if len(sys.argv) != 3 or not Path(sys.argv[1], f"{sys.argv[2]}.jsonl.gz").is_file():
        sys.exit(__doc__)
    print(json.dumps(leave_out(load_threads(Path(sys.argv[1])), sys.argv[2], seed=0), indent=2))

import gc
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from sentbank.train.pipeline import in_this_process, self_train
from sentbank.train.retrieval import Bank
from sentbank.train.run_folder import RunFolder
from sentbank.train.settings import TrainSettings

# Not in alphabetical order, and one name needs escaping in HTML.
TOPICS = {
    "weather": ["rain", "sun", "snow", "wind"],
    "<b>animal": ["cat", "dog", "bird", "horse"],
    "food": ["food", "soup", "bread", "eat"],
}
FILLER = ["the", "a", "and", "of", "in", "is", "was", "very", "so", "this"]


def _sentences(count, seed):
    """(text, label) pairs whose label follows from their topic words."""
    rng = np.random.default_rng(seed)
    labels = [list(TOPICS)[row % len(TOPICS)] for row in range(count)]
    words = [[*rng.choice(TOPICS[label], 4), *rng.choice(FILLER, rng.integers(1, 4))] for label in labels]
    return [(" ".join(rng.permutation(row)), label) for row, label in zip(words, labels, strict=True)]


def _write_examples(path, rows):
    Path(path).write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows))
    return str(path)


@pytest.fixture(scope="session")
def sentences():
    return _sentences


@pytest.fixture(scope="session")
def write_examples():
    return _write_examples


@pytest.fixture(scope="session")
def find_candidates():
    """Retrieval from a bank of 301 sentences, in which every sentence is a match."""
    bank = list(dict.fromkeys(text for text, _ in _sentences(400, seed=9)))[:301]

    def find(texts, labels, k, mode, exclude):
        rows = [row for row, text in enumerate(bank) if text not in exclude][:k]
        return pa.table(
            {
                "id": pa.array(rows, pa.int64()),
                "text": [bank[row] for row in rows],
                "score": [1 / (1 + row) for row in rows],
                "source": ["<script>corpus</script>"] * len(rows),
            }
        )

    return find


@pytest.fixture(scope="session")
def tiny_teacher(tiny_bert, tmp_path_factory):
    """Another model than `tiny_bert`, so that the teacher is not simply the baseline."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

    folder = tmp_path_factory.mktemp("tiny-teacher")
    torch.manual_seed(1)
    AutoModelForMaskedLM.from_config(AutoConfig.from_pretrained(tiny_bert)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def make_settings(tiny_bert, tiny_teacher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    sizes = {"train": 49, "dev": 31, "test": 61}
    usual = {
        split: _write_examples(folder / f"{split}.jsonl", _sentences(size, seed))
        for seed, (split, size) in enumerate(sizes.items())
    }
    usual |= {"teacher": tiny_teacher, "student": tiny_bert, "learning_rate": 1e-3, "batch_size": 8}
    return lambda **changes: TrainSettings(**usual | changes)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """Tiny models gain nothing from a second thread, and on a busy machine lose much."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True, scope="module")
def no_garbage():
    """Before Python 3.11.8, an earlier test's finalisers can break the `ast.parse` that torch makes on first use."""
    gc.collect()


@pytest.fixture
def train(make_settings, find_candidates, tmp_path, monkeypatch):
    """Runs in this process, into one folder, and returns the result and the kinds of stage that were computed."""
    commit, computed = RunFolder.commit, []

    def logged_commit(run, stage, *rest):
        computed.append(stage.partition("-")[0])
        commit(run, stage, *rest)

    monkeypatch.setattr(RunFolder, "commit", logged_commit)
    # The one rate that suits a tiny model. The jobs on Ray try all three.
    monkeypatch.setattr("sentbank.train.tuning._SWEPT_RATES", (3.0,))

    def run(out=tmp_path / "out", find=find_candidates, **changes):
        computed.clear()
        result = self_train(make_settings(**changes), out, Bank(find, str(find.__code__)), in_this_process)
        return result, [kind for kind in computed if kind != "retrieval"]

    return run

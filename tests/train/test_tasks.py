import subprocess
import sys
from collections import Counter

import pytest

from sentbank.bank.errors import SentbankError
from sentbank.train.examples import Examples, read_examples
from sentbank.train.settings import TrainSettings
from sentbank.train.tasks import load_tasks


@pytest.fixture
def task_of(tmp_path, write_examples):
    def numbered(split, counts):
        rows = [(f"{split} {label} {row}", label) for label, count in counts.items() for row in range(count)]
        return write_examples(tmp_path / f"{split}.jsonl", rows)

    def load(shots=None, seed=0, **splits):
        files = {split: numbered(split, counts) for split, counts in splits.items()}
        return load_tasks(TrainSettings(**files, shots=shots, seed=seed))[seed]

    return load


def test_reading_tasks_and_settings_imports_nothing_heavy():
    code = "import sys, sentbank.train.pipeline; print({'torch', 'ray', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_columns_are_inferred_or_named_and_labels_become_strings(tmp_path):
    (tmp_path / "a.csv").write_text("label,sentence,stars\n1,good,5\n0,bad,1\n")
    assert read_examples(tmp_path / "a.csv") == Examples(["good", "bad"], ["1", "0"])
    assert read_examples(tmp_path / "a.csv", label_column="stars").labels == ["5", "1"]
    (tmp_path / "a.csv").write_text("text,label\na,1\nb,1.0\nc,2.0\nd,1.5\n")
    assert read_examples(tmp_path / "a.csv").labels == ["1", "1", "2.0", "1.5"]


@pytest.mark.parametrize(
    ("rows", "message"), [("", "no examples"), ("good,a\nbad,\n", "Example 2 .* no label"), (" ,a\n", "no text")]
)
def test_gaps_are_refused(tmp_path, rows, message):
    (tmp_path / "a.csv").write_text(f"text,label\n{rows}")
    with pytest.raises(SentbankError, match=message):
        read_examples(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"train": {"a": 9}}, "only the class 'a'"),
        ({"train": dict.fromkeys(map(str, range(99)), 1)}, "different label"),
        ({"train": {"a": 9, "b": 9}, "dev": {"c": 1}}, "dev.jsonl has the label 'c'"),
        ({"train": {"a": 9, "b": 9}, "test": {"a": 1, "B": 1}}, "test.jsonl has the label 'B'"),
        ({"train": {"a": 1, "b": 2}}, "too small"),
    ],
)
def test_tasks_that_cannot_be_learnt_or_scored_are_refused(task_of, splits, message):
    with pytest.raises(SentbankError, match=message):
        task_of(**splits)


def test_shots_are_drawn_by_seed_and_spare_rows_stand_in_for_dev(task_of):
    train = {"a": 100, "b": 50}
    task = task_of(train=train, shots=5)
    assert Counter(task.gold.labels) == {"a": 5, "b": 5}
    assert len(task.dev) == 140 and not set(task.dev.texts) & set(task.gold.texts)
    assert task == task_of(train=train, shots=5) != task_of(train=train, shots=5, seed=1)


def test_a_fifth_of_each_class_is_held_out_when_there_is_nothing_else_to_score_on(task_of):
    task = task_of(train={"a": 50, "b": 10, "c": 1})
    assert Counter(task.gold.labels) == {"a": 40, "b": 8, "c": 1}
    assert (task.split, task.scored) == ("held-out", task.dev)
    assert not set(task.dev.texts) & set(task.gold.texts)


@pytest.mark.parametrize(("per_class", "held_out"), [(20, 0), (200, 80), (5000, 500)])
def test_a_test_file_never_stands_in_for_dev(task_of, per_class, held_out):
    task = task_of(train={"a": per_class, "b": per_class}, test={"a": 3})
    assert (len(task.gold), len(task.dev), len(task.scored)) == (2 * per_class - held_out, held_out, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shots": 0}, "--shots should be greater than or equal to 1, not 0"),
        ({"seed": -1}, "--seed"),
        ({"keep": 1.5}, "--keep"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
        ({"mode": "nearest"}, "--mode should be 'label-average'"),
        ({"method": "magic"}, "--method should be 'self-training'"),
        ({"shot": 3}, "no setting --shot"),
    ],
)
def test_bad_settings_name_their_option(changes, message):
    with pytest.raises(SentbankError, match=message):
        TrainSettings(train="train.csv", **changes)

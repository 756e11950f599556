from dataclasses import replace

import numpy as np
import pytest
import torch

from sentbank.bank.store import Store
from sentbank.train import checkpoints
from sentbank.train.checkpoints import Checkpoints
from sentbank.train.events import Progress, show
from sentbank.train.loop import Schedule, fit
from sentbank.train.models import Classifier
from sentbank.train.pretrained import find_model
from sentbank.train.team import Team


@pytest.fixture
def start(tiny_bert):
    return lambda: Classifier.start(find_model(tiny_bert, "--student"), ["a", "b", "c"], 32, seed=0)


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_loop_ends_with_the_weights_of_an_unbroken_one(start, sentences, tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(Checkpoints, "is_due", True)
    texts = [text for text, _ in sentences(48, seed=0)]
    targets = np.eye(3, dtype=np.float32)[np.arange(48) % 3]

    def trained(team, scores):
        model, scores = start(), iter(scores)
        model.head.weight.data = model.head.weight.data.T.contiguous().T  # As some converted checkpoints have it.
        schedule = Schedule(learning_rate=1e-3, epochs=2, batch_size=8, seed=0)
        checks = fit(model, model.tokenize(texts), targets, schedule, team, judge=lambda: (next(scores), 0.0))
        return checks, model.logits(texts, Team())

    def saving():
        return replace(Team(), checkpoints=checkpoints.Checkpoints(Store(tmp_path), "saved"))

    checks, logits = trained(Team(), [0.1, 0.2, 0.9, 0.3])
    assert checks.chosen.step == 9
    with pytest.raises(StopIteration):
        trained(saving(), [0.1, 0.2])
    if damaged:
        (tmp_path / "saved/0").write_bytes((tmp_path / "saved/0").read_bytes()[:-9] + bytes(9))
    resumed = trained(saving(), [0.1, 0.2, 0.9, 0.3] if damaged else [0.9, 0.3])
    assert resumed[0] == checks
    np.testing.assert_array_equal(resumed[1], logits)


def test_a_trained_head_is_kept_only_for_the_same_classes(start, tmp_path):
    (trained := start()).save(tmp_path)
    for classes, is_kept in (("abc", True), ("cba", False)):
        model = Classifier.start(find_model(str(tmp_path), "--student"), list(classes), 32, seed=1)
        assert torch.equal(model.head.weight, trained.head.weight) == is_kept


def test_skipping_unread_tokens_in_the_last_layer_changes_no_logit(start, tiny_bert):
    model = start().eval()
    plain = type(model.network)(model.network.config).eval()
    plain.load_state_dict(model.network.state_dict())
    batch = model.tokenize(["the cat", "rain and snow and wind"]).batch(np.arange(2))
    torch.testing.assert_close(model(**batch), plain(**batch).logits)


def test_progress_becomes_a_bar_with_rate_and_time_left(monkeypatch, capsys):
    from tqdm import tqdm

    monkeypatch.setattr("sentbank.train.events.progress_bar", lambda title, total, *_: tqdm(desc=title, total=total))
    events = ["A notice"]
    progress = Progress(events.append, "Labelling", 10)
    for _ in range(5):
        progress.advance(2)
    show(events, "")
    err = capsys.readouterr().err
    assert "A notice" in err and "Labelling: 100%" in err and "10/10" in err

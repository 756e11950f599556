import numpy as np
import pytest

from sentbank.train.cloze import ClozeClassifier
from sentbank.train.events import Progress, show
from sentbank.train.loop import Schedule, fit
from sentbank.train.pretrained import find_model
from sentbank.train.teachers import fit_weights
from sentbank.train.team import Team


@pytest.fixture
def make_cloze(tiny_bert):
    return lambda class_count: ClozeClassifier(find_model(tiny_bert, "--teacher"), class_count, max_tokens=32)


def test_the_prompt_survives_long_texts_and_texts_with_their_own_mask(make_cloze):
    cloze = make_cloze(2)
    tokens = cloze.tokenize(["cat", "the [MASK] dog", "rain " * 500])
    ids = tokens.batch(np.arange(3))["input_ids"]
    assert tokens.lengths.max() == 32
    for row, length in zip(ids, tokens.lengths, strict=True):
        assert cloze.tokenizer.convert_ids_to_tokens(row[length - 5 : length]) == ["it", "was", "[MASK]", ".", "[SEP]"]
        assert row[length - cloze._blank_from_end] == cloze.tokenizer.mask_token_id


@pytest.mark.parametrize("class_count", [2, 3])
def test_a_cloze_classifier_learns_and_is_restored_from_its_changes(make_cloze, sentences, tmp_path, class_count):
    texts = [text for row, (text, _) in enumerate(sentences(90, seed=0)) if row % 3 < class_count]
    labels = np.arange(len(texts)) % class_count
    cloze, restored = make_cloze(class_count), make_cloze(class_count)
    cloze.fit_head(texts, labels, Team(), "")
    before = cloze.logits(texts, Team())
    assert np.mean(before.argmax(axis=1) == labels) > 0.95

    schedule = Schedule(learning_rate=1e-4, epochs=1, batch_size=16, seed=0)
    fit(cloze, cloze.tokenize(texts), np.eye(class_count, dtype=np.float32)[labels], schedule, Team())
    cloze.save_changes(tmp_path / "changes")
    restored.load_changes(tmp_path / "changes")
    assert not np.array_equal(cloze.logits(texts, Team()), before)
    np.testing.assert_array_equal(restored.logits(texts, Team()), cloze.logits(texts, Team()))


@pytest.mark.parametrize(("good", "useless"), [("cloze", "baseline"), ("baseline", "cloze")])
def test_the_blend_leans_on_the_member_that_is_right(good, useless):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 200)
    logits = {good: 2 * np.eye(3)[labels] + rng.normal(size=(200, 3)), useless: 3 * rng.normal(size=(200, 3))}
    weights = fit_weights(logits, labels.tolist())
    assert weights[good] > 10 * weights[useless] > 0


def test_progress_becomes_a_bar_with_rate_and_time_left(monkeypatch, capsys):
    from tqdm import tqdm

    monkeypatch.setattr("sentbank.train.events.progress_bar", lambda title, total, unit: tqdm(desc=title, total=total))
    events = ["A notice"]
    progress = Progress(events.append, "Labelling", 10)
    for _ in range(5):
        progress.advance(2)
    show(events)
    err = capsys.readouterr().err
    assert "A notice" in err and "Labelling: 100%" in err and "10/10" in err

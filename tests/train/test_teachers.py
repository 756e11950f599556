import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoTokenizer

from sentbank.bank.errors import SentbankError
from sentbank.train.pretrained import find_model
from sentbank.train.teachers import choice
from sentbank.train.teachers.library import Remembering
from sentbank.train.teachers.names import find_members
from sentbank.train.teachers.readers import Cloze, Entailment
from sentbank.train.teachers.voices import Mix, fit_probes
from sentbank.train.team import Team


@pytest.fixture(scope="module")
def tiny_nli(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-nli")
    torch.manual_seed(0)
    names = dict(enumerate(["contradiction", "ENTAILMENT", "neutral"]))
    AutoModelForSequenceClassification.from_pretrained(tiny_bert, id2label=names).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(Team, "half_precision", lambda self: None)


def test_the_prompt_survives_long_texts_and_texts_with_their_own_mask(tiny_bert):
    cloze = Cloze(find_model(tiny_bert, "--teacher"), ["0", "1"], max_tokens=32)
    tokens = cloze.tokenize(["cat", "the [MASK] dog", "rain " * 500])
    batch = tokens.batch(np.arange(3))
    assert tokens.lengths.max() == 32
    for at in batch["at"]:
        around = batch["input_ids"].flatten()[at - 2 : at + 3]
        assert cloze.tokenizer.convert_ids_to_tokens(around) == ["it", "was", "[MASK]", ".", "[SEP]"]
    assert cloze.logits(["cat"], Team()).shape == (1, sum(cloze.widths))  # Numbers name nothing.


def test_the_cloze_voice_is_the_models_own_logit_for_each_name(tiny_bert, in_float32):
    cloze = Cloze(find_model(tiny_bert, "--teacher"), ["Dog", "rain"], max_tokens=32)
    tokenizer = cloze.tokenizer
    logits = AutoModelForMaskedLM.from_pretrained(tiny_bert)(**tokenizer("cat It was [MASK].", return_tensors="pt"))[0]
    wanted = logits[0, -3, tokenizer.convert_tokens_to_ids(["dog", "rain"])].detach()
    np.testing.assert_allclose(cloze.logits(["a longer text", "cat"], Team())[1, -2:], wanted, atol=1e-5)


def test_the_nli_voice_is_the_entailment_of_each_name(tiny_nli, in_float32):
    reader = Entailment(find_model(tiny_nli, "--teacher"), ["dog", "very_good"], max_tokens=64)
    pair = reader.tokenizer("the cat", "This example is very good.", return_tensors="pt")
    wanted = AutoModelForSequenceClassification.from_pretrained(tiny_nli)(**pair).logits.log_softmax(1)[0, 1].item()
    assert reader.logits(["rain", "the cat"], Team())[1, 1] == pytest.approx(wanted, abs=1e-6)


def test_a_remembering_reader_reads_a_text_once(tiny_bert, monkeypatch):
    reader = Cloze(find_model(tiny_bert, "--teacher"), ["a", "b"], max_tokens=32)
    asked, logits = [], reader.logits
    monkeypatch.setattr(reader, "logits", lambda texts, *rest: asked.append(texts) or logits(texts, *rest))
    source = Remembering(reader, room=1 << 20)
    first, second = source.read(["cat", "dog", "cat"], Team(), None), source.read(["sun", "dog"], Team(), None)
    assert asked == [["cat", "dog"], ["sun"]]
    np.testing.assert_array_equal([first[0], first[1]], [first[2], second[1]])


def test_a_probes_voice_for_its_own_example_does_not_know_the_label():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    rows = rng.normal(size=(60, 400))
    rows[:, :200] += 0.5 * rng.normal(size=(3, 200))[labels]
    probes, left_out = fit_probes(rows, [200, 200], np.eye(3)[labels])
    assert np.all(np.mean(probes(rows).argmax(axis=2) == labels[:, None], axis=0) > 0.95)
    informed, noise = np.mean(left_out.argmax(axis=2) == labels[:, None], axis=0)
    assert informed > 0.95 and noise < 0.5


@pytest.mark.parametrize("good", [0, 1])
def test_calibration_leans_on_the_voice_that_is_right_and_learns_the_class_ratio(good):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 400, p=[0.7, 0.2, 0.1])
    voices = 3 * rng.normal(size=(400, 2, 3))
    voices[:, good] = 2 * np.eye(3)[labels] + rng.normal(size=(400, 3))
    mix = Mix(np.full(2, 0.5), np.zeros(3)).calibrated(voices, labels.tolist())
    assert mix.weights[good] > 10 * mix.weights[1 - good] >= 0
    assert mix.bias[0] > mix.bias[1] > mix.bias[2]


@pytest.mark.parametrize("kind", ["cloze", "probe", "finetune"])
def test_each_kind_of_teacher_teaches_without_dev_examples(train, tiny_teacher, kind):
    result, _ = train(teacher=f"{kind}:{tiny_teacher}", dev=None, epochs=1)
    assert result.runs[0].teachers == {f"{kind}:{tiny_teacher}": 1}
    assert result.teacher.accuracy > (0.6 if kind == "finetune" else 0.9)


def test_one_example_of_each_class_is_enough_to_teach(train, write_examples, tiny_teacher, tmp_path):
    rows = [("rain sun snow wind", "weather"), ("cat dog bird horse", "<b>animal"), ("food soup bread eat", "food")]
    few = write_examples(tmp_path / "few.jsonl", rows)
    assert train(train=few, dev=None, teacher=f"probe:{tiny_teacher}", epochs=1)[0].teacher.accuracy > 0.5


def test_an_ensemble_drops_a_useless_member(train, tiny_teacher, tiny_nli):
    result, _ = train(teacher=f"probe:{tiny_teacher}, {tiny_nli}", epochs=1)
    assert result.runs[0].teachers.get(f"nli:{tiny_nli}", 0) < 0.2
    assert result.teacher.accuracy > 0.9


@pytest.mark.parametrize("rename", [str.upper, lambda name: str(len(name) % 5)], ids=["case", "other names"])
def test_the_users_classifier_teaches_whatever_its_labels_are_called(train, tmp_path, rename):
    first, _ = train(out=tmp_path / "first")
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "first/model")
    # Another order too, so that matching by position would be wrong.
    for weight in model.classifier.parameters():
        weight.data = weight.data.flip(0)
    model.config.id2label = dict(enumerate(map(rename, reversed(first.classes))))
    model.save_pretrained(tmp_path / "first/model")
    result, _ = train(teacher=tmp_path / "first/model", dev=None, epochs=1)
    assert list(result.runs[0].teachers) == [f"classifier:{tmp_path}/first/model"]
    assert result.teacher.accuracy > 0.9


def test_auto_takes_what_the_budget_allows_and_at_least_one(train, tiny_bert, tiny_teacher, monkeypatch):
    offers = [choice.Offer("probe", tiny_teacher, 1e8), choice.Offer("cloze", tiny_bert, 1e9)]
    monkeypatch.setattr(choice, "OFFERS", dict.fromkeys(choice.OFFERS, offers))
    for seconds, kinds in ((0.001, ["probe"]), (1e6, ["probe", "cloze"])):
        result, _ = train(teacher="auto", teacher_seconds=seconds, dev=None, epochs=1)
        assert [name.partition(":")[0] for name in result.runs[0].teachers] == kinds


@pytest.mark.parametrize(
    ("kind", "tagging", "message"),
    [("nli", False, "no label called entailment"), ("classifier", False, "finetune:"), ("cloze", True, "not words")],
)
def test_a_model_that_cannot_play_its_part_is_refused(tiny_bert, kind, tagging, message):
    with pytest.raises(SentbankError, match=message):
        find_members(f"{kind}:{tiny_bert}", find_model(tiny_bert, "--student"), tagging)

"""Whole runs, with the stages in this process."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.train.examples import read_examples
from sentbank.train.pipeline import self_train
from sentbank.train.predict import predict
from sentbank.train.results import TrainResult
from sentbank.train.retrieval import Bank
from sentbank.train.run_folder import RunFolder
from tests.s3_server import s3_server

ALL_STAGES = ["baseline", "teacher", "labelling", "student"]


def never(*arguments):
    raise AssertionError("This should not have been needed.")


def test_the_outputs_agree_with_each_other(train, tmp_path, sentences):
    from transformers import pipeline

    result, _ = train()
    out = tmp_path / "out"
    assert TrainResult.model_validate_json((out / "metrics.json").read_text()) == result
    assert result.split == "test"
    assert min(result.teacher.accuracy, result.student.accuracy, result.student.macro_f1) > 0.9

    test = read_examples(result.settings.test)
    predicted = predict(out / "model", test.texts)
    assert predicted["text"].to_pylist() == test.texts
    assert np.mean(np.array(predicted["label"]) == test.labels) == pytest.approx(result.student.accuracy)
    answers = pipeline("text-classification", str(out / "model"))(test.texts)
    assert [answer["label"] for answer in answers] == predicted["label"].to_pylist()
    np.testing.assert_allclose([answer["score"] for answer in answers], predicted["score"], atol=0.02)
    assert predict(out / "model", []).schema == predicted.schema
    assert predict(out / "model", ["", "cat " * 5000])["label"][1].as_py() == "<b>animal"

    kept = pq.read_table(out / "pseudo_labels.parquet").to_pylist()
    truth = dict(sentences(400, seed=9))
    assert len(kept) == result.counts.kept
    assert np.mean([truth[row["text"]] == row["label"] for row in kept]) > 0.95
    assert all(result.classes[np.argmax(row["probabilities"])] == row["label"] for row in kept)

    report = (out / "report.html").read_text()
    assert "&lt;b&gt;animal" in report and "&lt;script&gt;corpus" in report
    assert not any(markup in report for markup in ("<b>", "<script", "src=", "href="))


def test_a_rerun_computes_only_what_a_change_reaches(train, find_candidates, tmp_path, tiny_bert):
    first, computed = train()
    assert computed == ALL_STAGES
    again, computed = train()
    assert (again.runs, computed) == (first.runs, [])
    assert train(labels="hard")[1] == ["student"]
    assert train(keep=0.3)[1] == ["student"]
    assert train(find=lambda *query: find_candidates(*query)[:200])[1] == ["labelling", "student"]
    alike, computed = train(teacher="baseline")
    assert computed == ["teacher", "labelling", "student"]
    assert alike.runs[0].teachers == {"baseline": 1}
    assert train(seed=1)[1] == ALL_STAGES
    assert len(list((tmp_path / "out/stages").glob("*/receipt.json"))) == len(["retrieval", *ALL_STAGES])


def test_a_damaged_stage_is_computed_again_to_the_same_model(train, tmp_path):
    train()
    weights = (tmp_path / "out/model/model.safetensors").read_bytes()
    next(tmp_path.glob("out/stages/labelling-*/*.npy")).write_bytes(b"torn")
    shutil.rmtree(next(tmp_path.glob("out/stages/student-*")))
    assert train()[1] == ["labelling", "student"]
    assert (tmp_path / "out/model/model.safetensors").read_bytes() == weights


def test_test_labels_choose_nothing_and_training_labels_do(train, make_settings, write_examples, tmp_path):
    def with_wrong_labels(url):
        examples = read_examples(url)
        return write_examples(tmp_path / "wrong.jsonl", zip(examples.texts, np.roll(examples.labels, 1), strict=True))

    train()
    result, computed = train(test=with_wrong_labels(make_settings().test))
    assert computed == []
    assert result.student.accuracy < 0.1
    assert train(train=with_wrong_labels(make_settings().train))[1] == ALL_STAGES


def test_retrieval_sees_only_gold_examples_and_leaves_out_dev_and_test(train, make_settings, find_candidates):
    queries = []
    train(find=lambda *query: queries.append(query) or find_candidates(*query), shots=4, mode="per-sentence")
    [(texts, labels, _, mode, exclude)] = queries
    assert len(texts) == len(labels) == 12
    assert mode == "per-sentence"
    assert set(exclude) == {*read_examples(make_settings().dev).texts, *read_examples(make_settings().test).texts}


@pytest.mark.parametrize(
    ("missing", "split", "words"),
    [
        (["test"], "dev", "31 dev examples"),
        (["dev"], "test", "nothing was tuned"),
        (["dev", "test"], "held-out", "held out"),
    ],
)
def test_the_report_says_where_scores_come_from(train, tmp_path, missing, split, words):
    result, _ = train(**dict.fromkeys(missing))
    assert json.loads((tmp_path / "out/metrics.json").read_text())["split"] == result.split == split
    assert words in (tmp_path / "out/report.html").read_text()


def test_seeds_give_means_and_spread_and_the_first_ones_model(train, tmp_path):
    first, _ = train(shots=2)
    weights = (tmp_path / "out/model/model.safetensors").read_bytes()
    result, computed = train(shots=2, seeds=3)
    assert computed == 2 * ALL_STAGES
    assert ([run.seed for run in result.runs], result.runs[0]) == ([0, 1, 2], first.runs[0])
    scores = [run.baseline.accuracy for run in result.runs]
    assert result.baseline.accuracy == pytest.approx(np.mean(scores))
    assert result.spread.baseline.accuracy == pytest.approx(np.std(scores, ddof=1))
    assert (tmp_path / "out/model/model.safetensors").read_bytes() == weights
    assert "over 3 seeds" in str(result) and "over 3 seeds" in (tmp_path / "out/report.html").read_text()


def test_a_student_that_loses_on_dev_gives_way_to_the_baseline(train, tmp_path):
    result, _ = train(learning_rate=1e-9)
    assert result.delivered == "baseline"
    assert result.student.accuracy < 0.7 < result.baseline.accuracy
    test = read_examples(result.settings.test)
    predicted = predict(tmp_path / "out/model", test.texts)["label"]
    assert np.mean(np.array(predicted) == test.labels) == pytest.approx(result.baseline.accuracy)
    assert "The baseline is in" in str(result) and "holds the baseline" in (tmp_path / "out/report.html").read_text()


def test_masked_lm_changes_the_encoder_and_needs_no_teacher(train, tmp_path):
    result, computed = train(method="masked-lm", epochs=1)
    assert (computed, result.teacher, result.counts.kept) == (["baseline", "student"], None, 0)
    assert result.student.accuracy > 0.9
    models = [file.name for file in tmp_path.glob("out/stages/*/*.safetensors")]
    assert len(set(models)) == 2
    assert "unlabelled" in (tmp_path / "out/report.html").read_text()


def test_metrics_from_before_seeds_and_fall_back_still_load():
    scores = {"accuracy": 0.5, "macro_f1": 0.4}
    counts = {"gold": 4, "dev": 2, "scored": 2, "candidates": 9, "kept": 5}
    settings = {"train": "a.csv", "teacher": "FacebookAI/roberta-base", "mode": "label-average", "keep": 0.6}
    stored = dict.fromkeys(("baseline", "teacher", "student"), scores) | {"counts": counts, "settings": settings}
    result = TrainResult(**stored, split="test", classes=["a", "b"], seconds={"student": 1.0}, out="run")
    assert "The student is in run/model" in str(result)


def test_a_run_lives_on_s3(train):
    with s3_server() as bucket:
        out = f"{bucket}/run"
        train(out=out)
        result, computed = train(out=out, keep=0.5)
        assert (result.out, computed) == (out, ["student"])
        assert Store(out).names("") == ["metrics.json", "model", "pseudo_labels.parquet", "report.html", "stages"]
        assert predict(f"{out}/model", ["soup bread food eat"])["label"].to_pylist() == ["food"]


def test_a_bank_of_one_sentence_still_gives_a_student(train, find_candidates):
    result, _ = train(find=lambda *query: find_candidates(*query)[:1], keep=0.1)
    assert (result.counts.candidates, result.counts.kept) == (1, 0)
    assert result.student.accuracy > 0.9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": "missing.csv"}, "missing.csv"),
        ({"label_column": "verdict"}, "--label-column"),
        ({"student": "not a model name"}, "Cannot load the model not a model name"),
        ({"teacher": "."}, "--teacher . holds no config.json"),
        ({"teacher": "close:bert"}, "cannot use 'close:bert'"),
        ({"teacher": "baseline,,nli"}, "cannot use ''"),
        ({"teacher": "classifier"}, "cannot use 'classifier'"),
    ],
)
def test_bad_input_is_refused_before_any_work(make_settings, tmp_path, changes, message):
    with pytest.raises(SentbankError, match=message):
        self_train(make_settings(**changes), tmp_path / "out", Bank(never, ""), never)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("lost", "message"), [("model.safetensors", "no weights"), ("tokenizer*", "tokenizer")])
def test_an_incomplete_model_folder_is_refused(make_settings, tiny_bert, tmp_path, lost, message):
    shutil.copytree(tiny_bert, tmp_path / "part", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(SentbankError, match=message):
        self_train(make_settings(student=tmp_path / "part"), tmp_path / "out", Bank(never, ""), never)


def test_an_empty_retrieval_writes_nothing(make_settings, find_candidates, tmp_path):
    with pytest.raises(SentbankError, match="no sentences"):
        self_train(make_settings(), tmp_path / "out", Bank(lambda *query: find_candidates(*query)[:0], ""), never)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("mine", "out"), [("model/a", "."), ("metrics.json", "."), ("a", "a"), ("a", "a/b")])
def test_the_users_own_files_are_never_replaced(make_settings, tmp_path, mine, out):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    with pytest.raises(SentbankError, match="--out"):
        self_train(make_settings(), tmp_path / out, Bank(never, ""), never)
    assert (tmp_path / mine).read_text() == "mine"


def test_a_run_does_not_replace_the_model_that_it_starts_from(make_settings, tiny_bert, tmp_path):
    RunFolder(tmp_path).claim()
    shutil.copytree(tiny_bert, tmp_path / "model")
    with pytest.raises(SentbankError, match="its own input"):
        self_train(make_settings(student=tmp_path / "model"), tmp_path, Bank(never, ""), never)


def test_predict_refuses_what_is_not_a_trained_classifier(tiny_bert, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(SentbankError, match="Did you mean its model/ folder"):
        predict(tmp_path, ["cat"])
    with pytest.raises(SentbankError, match="not a trained classifier"):
        predict(tiny_bert, ["cat"])

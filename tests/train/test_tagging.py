import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, pipeline

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.train.examples import Examples, read_examples
from sentbank.train.predict import predict
from sentbank.train.scoring import Answers
from sentbank.train.tags import entities, in_iob2, spaced, tag_set
from sentbank.train.tokens import word_tokens

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
KINDS = dict.fromkeys(["cat", "dog", "bird", "horse"], "animal") | dict.fromkeys(["soup", "bread"], "<b>food")
CLEAN = "Ann\tB-PER\nLee\tI-PER\nBo\tB-PER\n#1\tO\n\nin\tO\nRome\tB-LOC\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", CLEAN),
        ("iob1.conll", "Ann I-PER\nLee I-PER\nBo B-PER\n#1 O\n\nin O\nRome I-LOC"),
        ("bioes.txt", "Ann B-PER\nLee E-PER\nBo S-PER\n#1 O\n\n\n\nin O\nRome S-LOC\n\n"),
        ("bilou.CONLL", "Ann b-PER\nLee l-PER\nBo u-PER\n#1 o\n\t\nin o\nRome u-LOC\n"),
        ("eng.train", "-DOCSTART- -X- -X- O\n\n" + CLEAN.replace("\t", " NNP I-NP ")),
        ("windows.tsv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("numbered.conll", "# text = Plan B\n1\tAnn Lee\tB-PER\n2\tBo\tB-PER\n3\t#1\tO\n\n1 in O\n2 Rome B-LOC"),
        ("titled.conll", "word\ttag\n# id = 1\n" + CLEAN),
    ],
)
def test_every_scheme_and_layout_reads_as_iob2(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    wanted = Examples(["Ann Lee Bo #1", "in Rome"], ["B-PER\tI-PER\tB-PER\tO", "O\tB-LOC"], tagging=True)
    assert read_examples(tmp_path / name) == wanted


@pytest.mark.parametrize(
    ("content", "message"),
    [(CLEAN + "alone\n", "Line 8 .*'alone'"), ("a O\nb NOUN\n", "Line 2"), ("\n", "no examples")],
)
def test_a_broken_file_names_its_line(tmp_path, content, message):
    (tmp_path / "a.conll").write_text(content)
    with pytest.raises(SentbankError, match=message):
        read_examples(tmp_path / "a.conll")


@quick
@given(st.lists(st.sampled_from(["O", *(f"{place}-{kind}" for place in "BIES" for kind in "xy")])))
def test_conversion_keeps_the_entities(tags):
    assert entities(in_iob2(tags)) == entities(tags)
    assert [tag == "O" for tag in in_iob2(tags)] == [tag == "O" for tag in tags]


def test_an_entity_counts_only_if_whole_and_never_spans_sentences():
    classes = tag_set(["B-x", "B-y"])
    truth, given = ["B-x", "I-x", "B-y", "B-y", "O"], ["B-x", "O", "B-y", "I-y", "B-x"]
    answers = Answers(classes, True, ["a b c", "d e"], list(map(classes.index, truth)))
    scores = answers.score(np.eye(5)[list(map(classes.index, given))])
    assert (scores.entity_f1, scores.macro_f1, scores.accuracy) == pytest.approx((4 / 7, 0.5, 0.4))


def test_running_text_is_divided_as_conll_files_are():
    text = "@ann's dog (a well-fed one) cost $1,200.50, didn't it? http://a.b/c 北京 नमस्ते"
    assert spaced(text) == "@ann 's dog ( a well-fed one ) cost $ 1,200.50 , didn't it ? http://a.b/c 北 京 नमस्ते"


@quick
@given(
    st.lists(st.lists(st.sampled_from(["cat", "zzzzzzzzzzzzzzzzzzzzzzzz", "\u200b", "a.b"]), min_size=1), min_size=1)
)
def test_every_word_has_an_output_at_its_first_token_however_long_the_text(tiny_bert, texts):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert, model_max_length=16)
    tokens = word_tokens(tokenizer, [" ".join(words) for words in texts])
    batch = tokens.batch(np.arange(len(tokens.lengths)))
    picked = tokenizer.convert_ids_to_tokens(batch["input_ids"].flatten()[batch["at"]])
    for word, token in zip((word for words in texts for word in words), picked, strict=True):
        assert word == "\u200b" or word.startswith(token)
    assert tokens.lengths.max() <= 16


@pytest.fixture
def files(sentences, tmp_path):
    def lines(text):
        return "".join(f"{word} {f'S-{KINDS[word]}' if word in KINDS else 'O'}\n" for word in text.split())

    for seed, split in enumerate(("train", "dev", "test")):
        (tmp_path / f"{split}.conll").write_text("\n".join(lines(text) for text, _ in sentences(60, seed)))
    return {split: tmp_path / f"{split}.conll" for split in ("train", "dev", "test")}


def test_a_tagger_is_trained_reported_and_used(train, files, tiny_teacher, tmp_path):
    result, _ = train(**files, shots=40, teacher=f"probe:{tiny_teacher}")
    assert result.counts.gold == 40
    assert min(result.teacher.entity_f1, result.student.entity_f1) > 0.9
    assert "entity F1" in str(result) and "<mark>" in (tmp_path / "out/report.html").read_text()
    for row in pq.read_table(tmp_path / "out/pseudo_labels.parquet").to_pylist():
        assert len(row["tags"]) == len(row["probabilities"]) == len(row["text"].split())

    model, text = tmp_path / "out/model", "the  dog and very bread"
    found, nothing, late = predict(model, [text, "", "the " * 300 + "cat"])["entities"].to_pylist()
    theirs = pipeline("token-classification", str(model), aggregation_strategy="first")(text)
    places = [(entity["label"], entity["start"], entity["end"]) for entity in found]
    assert places == [("animal", 5, 8), ("<b>food", 18, 23)]
    assert places == [(entity["entity_group"], entity["start"], entity["end"]) for entity in theirs]
    assert (nothing, late[-1]["text"]) == ([], "cat")
    assert len(api.predict(model, files["test"])) == 60
    assert api.export_model(model, out=tmp_path / "tagger.onnx").labels == result.classes


def test_files_of_two_kinds_or_an_unseen_entity_are_refused(train, files, tmp_path):
    with pytest.raises(SentbankError, match="Only one of"):
        train(train=files["train"])
    files["dev"].write_text(CLEAN)
    with pytest.raises(SentbankError, match="has the label 'B-LOC'"):
        train(**files)


def test_cross_view_training_tags_and_sentence_methods_refuse_to(train, files):
    assert train(**files, method="cvt", candidates=100)[0].student.entity_f1 > 0.9
    with pytest.raises(SentbankError, match="use self-training or cvt"):
        train(**files, method="dann")

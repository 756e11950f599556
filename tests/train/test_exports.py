"""ONNX graphs, and tuned encoders."""

import json

import numpy as np
import onnxruntime
import pytest
from transformers import AutoTokenizer

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.train import onnx_export
from sentbank.train.pairs import read_paraphrases


def test_the_graph_gives_the_models_labels_or_is_not_written(train, sentences, tmp_path, monkeypatch):
    train()
    api.export_model(tmp_path / "out/model", out=tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    texts, labels = zip(*sentences(30, seed=5), strict=True)
    tokens = AutoTokenizer.from_pretrained(tmp_path / "out/model")(list(texts), padding=True, return_tensors="np")
    [logits] = session.run(None, {name: tokens[name] for name in ("input_ids", "attention_mask")})
    names = np.array(json.loads(session.get_modelmeta().custom_metadata_map["labels"]))
    assert np.mean(names[logits.argmax(axis=1)] == labels) > 0.9

    monkeypatch.setattr(onnx_export, "_MAX_DIFFERENCE", -1)
    with pytest.raises(SentbankError, match="not written"):
        api.export_model(tmp_path / "out/model", out=tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()


@pytest.mark.parametrize("loss", ["margin", "ranking"])
def test_tuning_draws_paraphrases_together_and_gives_an_encoder(tiny_bert, tmp_path, loss):
    twins = {"cat": "rain", "dog": "sun", "bird": "snow", "horse": "wind", "soup": "bread"}
    rows = [
        f"{a} {one},{b} {other},{5 * (twins[one] == other)}"
        for one in twins
        for other in twins.values()
        for a, b in (("the", "a"), ("very", "so"))
    ]
    (tmp_path / "pairs.csv").write_text("\n".join(["Sentence1,Sentence2,Score", *rows]))
    pairs = tmp_path / "pairs.csv"
    tuned = api.tune_encoder(
        pairs, out=tmp_path / "tuned", encoder=tiny_bert, sts=pairs, loss=loss, epochs=30, learning_rate=1e-3
    )
    assert tuned.pairs == 10
    assert tuned.after.pearson > tuned.before.pearson + 0.3
    (tmp_path / "texts.txt").write_text("the cat\na rain\na sun\n")
    cat, rain, sun = api.encode(tmp_path / "texts.txt", encoder=tmp_path / "tuned")
    assert cat @ rain > cat @ sun
    with pytest.raises(SentbankError, match="new or empty folder"):
        api.tune_encoder(pairs, out=tmp_path / "tuned", encoder=tiny_bert)


def test_a_paraphrase_of_a_paraphrase_is_no_negative(tmp_path):
    (tmp_path / "pairs.tsv").write_text("anchor\tpositive\na\tb\nx\ty\nb\tc\nd\tc\n")
    first, other, *rest = read_paraphrases(tmp_path / "pairs.tsv").families()
    assert rest == [first, first] and other != first

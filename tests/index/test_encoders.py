import pickle
import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize
from transformers import AutoModel, AutoTokenizer, DistilBertConfig

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store
from sentbank.index.encoders.distill import vocabulary, write_static
from sentbank.index.encoders.inputs import text_array
from sentbank.index.encoders.load import load_encoder, load_preparer
from sentbank.index.encoders.prepare import DEFAULT_MODEL, named_encoder, prepare_model
from sentbank.index.wanted import Wanted
from tests import banks
from tests.index.encoder_support import ODD_TEXTS, TEXTS, cosines, edit, tiny_roberta


@pytest.fixture
def saved_model(tiny_bert, tmp_path):
    SentenceTransformer(tiny_bert).save(str(tmp_path / "model"), create_model_card=False)
    return tmp_path / "model"


def test_the_default_model_runs_in_int8_and_stays_close():
    texts = ["It rained, so the match was put off.", "who wrote the iliad", "Prices rose 3% in May!", *ODD_TEXTS]
    assert named_encoder("all-MiniLM-L6-v2").spec.kind == "int8"
    assert cosines(DEFAULT_MODEL, texts).mean() > 0.99


def test_a_vector_does_not_depend_on_its_batch():
    encoder = named_encoder(DEFAULT_MODEL)
    np.testing.assert_allclose(np.vstack([encoder.encode([text]) for text in TEXTS]), encoder.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    "pooling, kind", [("mean", "int8"), ("cls", "int8"), ("max", "int8"), ("lasttoken", "transformer")]
)
def test_pooling_matches_the_reference(saved_model, pooling, kind):
    edit(saved_model / "1_Pooling/config.json", pooling_mode=pooling)
    assert named_encoder(str(saved_model)).spec.kind == kind
    assert cosines(saved_model).min() > 0.999


@pytest.mark.parametrize("pooling", ["mean", "weightedmean"])
def test_texts_can_be_prepared_in_another_process(saved_model, pooling):
    edit(saved_model / "1_Pooling/config.json", pooling_mode=pooling)
    folder, _ = prepare_model(str(saved_model))
    encoder = load_encoder(folder)
    for texts in (TEXTS, []):
        prepared = pickle.loads(pickle.dumps(load_preparer(folder)(text_array(["left out", *texts])[1:])))
        assert len(prepared) == len(texts)
        np.testing.assert_array_equal(encoder.encode_prepared(prepared), encoder.encode(texts))


def test_prompts_match_the_reference(saved_model):
    edit(saved_model / "config_sentence_transformers.json", prompts={"query": "find: ", "passage": "read: "})
    assert cosines(saved_model, prompt="read: ").min() > 0.999
    as_query = named_encoder(str(saved_model)).encode(TEXTS, as_query=True)
    reference = SentenceTransformer(str(saved_model)).encode(TEXTS, prompt="find: ", normalize_embeddings=True)
    assert (as_query * reference).sum(axis=1).min() > 0.999


def test_e5_gets_the_prompts_that_its_files_leave_out(saved_model, tmp_path):
    assert named_encoder(str(saved_model)).spec.query_prompt == ""
    e5 = shutil.copytree(saved_model, tmp_path / "e5-small-v2")
    assert named_encoder(str(e5)).spec.query_prompt == "query: "
    assert cosines(e5, prompt="passage: ").min() > 0.999


@pytest.mark.parametrize("activation, kind", [(torch.nn.Tanh(), "int8"), (torch.nn.GELU(), "packed")])
def test_dense_layers_and_a_cut_in_dimensions_match_the_reference(tiny_bert, tmp_path, activation, kind):
    model = SentenceTransformer(tiny_bert, truncate_dim=16)
    model.append(Normalize()).append(Dense(64, 24, activation_function=activation))
    model.max_seq_length = 20
    model.save(str(tmp_path), create_model_card=False)
    assert named_encoder(str(tmp_path)).spec.kind == kind
    assert cosines(tmp_path).min() > 0.999


def test_roberta_runs_in_int8(tmp_path):
    assert named_encoder(tiny_roberta(tmp_path)).spec.kind == "int8"
    assert cosines(tmp_path).min() > 0.999


def test_a_model_that_keeps_the_end_of_a_text_is_left_to_the_reference(saved_model):
    edit(saved_model / "tokenizer_config.json", truncation_side="left")
    assert cosines(saved_model, ["dog " * 3000 + "cat " * 200]).min() > 0.9999


@pytest.mark.parametrize("static", ["", "static:"])
def test_only_the_start_of_a_huge_text_is_read(tiny_bert, static):
    encoder, start = named_encoder(f"{static}{tiny_bert}"), "the cat " * 12_500
    np.testing.assert_array_equal(encoder.encode([start + "dog," * 5_000_000]), encoder.encode([start]))


def test_a_static_encoder_divides_a_long_list_between_threads(tiny_bert):
    encoder = named_encoder(f"static:{tiny_bert}")
    texts = TEXTS[:-1]
    np.testing.assert_array_equal(encoder.encode(texts * 1500), np.tile(encoder.encode(texts), (1500, 1)))


def test_an_encoder_that_cannot_read_the_text_is_refused(tiny_bert, tmp_path):
    chinese = [f"今天的天气很好,我们去公园散步 {number}" for number in range(30)]
    banks.add(tmp_path / "bank", tmp_path / "chinese.txt", chinese + TEXTS[:10])
    store = Store(tmp_path / "bank")
    with pytest.raises(SentbankError, match=r"cannot read.*75%.*multilingual"):
        Wanted.named(tiny_bert).require_readable(store, open_manifest(store))
    with pytest.raises(SentbankError, match="cannot read"):
        api.encode(tmp_path / "chinese.txt", encoder=tiny_bert)
    banks.add(tmp_path / "bank", tmp_path / "english.txt", TEXTS[:40])
    Wanted.named(tiny_bert).require_readable(store, open_manifest(store))


def test_other_families_run_through_sentence_transformers(tiny_bert, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)
    tokenizer.save_pretrained(tmp_path)
    config = DistilBertConfig(vocab_size=len(tokenizer), dim=32, n_layers=1, n_heads=2, hidden_dim=64)
    AutoModel.from_config(config).save_pretrained(tmp_path)
    assert named_encoder(str(tmp_path)).spec.kind == "transformer"
    assert cosines(tmp_path).min() > 0.9999


def test_a_changed_folder_is_a_new_revision(saved_model, tmp_path):
    _, revision = prepare_model(str(saved_model))
    assert prepare_model(str(shutil.copytree(saved_model, tmp_path / "moved")))[1] == revision
    edit(saved_model / "1_Pooling/config.json", pooling_mode="cls")
    assert prepare_model(str(saved_model))[1] != revision


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    with pytest.raises(SentbankError, match="cannot load the encoder"):
        named_encoder(str(tmp_path))
    with pytest.raises(SentbankError, match="does not exist"):
        named_encoder(f"static:{tmp_path}/absent")


def test_fitting_brings_a_static_table_closer_to_its_model(saved_model, tmp_path, monkeypatch):
    monkeypatch.setenv("SENTBANK_CACHE", str(tmp_path / "cache"))
    folder, _ = prepare_model(str(saved_model))
    model, texts, unseen = load_encoder(folder), banks.sentences(1000, seed=2), banks.sentences(100, seed=3)
    tokens_encoded = []
    for table in (tmp_path / "first", tmp_path / "second"):
        table.mkdir()
        tokens = vocabulary(folder).to_pylist()
        write_static(folder, table, texts, model.encode(tokens + texts))
        tokens_encoded.append(len(tokens))
    assert tokens_encoded[0] > tokens_encoded[1] == 0
    fitted, unfitted = load_encoder(tmp_path / "first"), named_encoder(f"static:{saved_model}")
    np.testing.assert_allclose(load_encoder(tmp_path / "second").encode(unseen), fitted.encode(unseen), atol=1e-3)

    def similarities(encoder):
        vectors = encoder.encode(unseen)
        return (vectors @ vectors.T)[np.triu_indices(len(unseen), 1)]

    agreement = [np.corrcoef(similarities(encoder), similarities(model))[0, 1] for encoder in (fitted, unfitted)]
    assert agreement[0] > max(0.5, agreement[1])
    for encoder in (fitted, unfitted):
        np.testing.assert_allclose(np.linalg.norm(encoder.encode(ODD_TEXTS), axis=1), 1, atol=1e-5)

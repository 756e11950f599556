import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import AutoModel, AutoTokenizer, DistilBertConfig, PreTrainedTokenizerFast, RobertaConfig

from sentbank.bank.errors import SentbankError
from sentbank.index.encoders.distill import vocabulary, write_static
from sentbank.index.encoders.inputs import text_array
from sentbank.index.encoders.load import load_encoder, load_preparer
from sentbank.index.encoders.prepare import DEFAULT_MODEL, named_encoder, prepare_model
from sentbank.index.encoders.spec import TOKENIZER_FILE
from sentbank.index.encoders.tokens import BatchTokenizer
from tests import banks

ODD_TEXTS = ["", " ", "  two  spaces ", "Ünï-çödé ΟΔΟΣ 你好", "a [SEP] b[MASK]", "tab\tand\nline", "long " * 400]
TEXTS = banks.sentences(40, seed=1) + ODD_TEXTS


def cosines(model, texts=TEXTS, **options):
    reference = SentenceTransformer(str(model)).encode(texts, normalize_embeddings=True, **options)
    return (named_encoder(str(model)).encode(texts) * reference).sum(axis=1)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def saved_model(tiny_bert, tmp_path):
    SentenceTransformer(tiny_bert).save(str(tmp_path / "model"), create_model_card=False)
    return tmp_path / "model"


@pytest.fixture(scope="module")
def real_tokenizer():
    return BatchTokenizer(prepare_model(DEFAULT_MODEL)[0] / TOKENIZER_FILE)


def test_the_default_model_runs_in_int8_and_stays_close():
    texts = ["It rained, so the match was put off.", "who wrote the iliad", "Prices rose 3% in May!", *ODD_TEXTS]
    assert named_encoder("all-MiniLM-L6-v2").spec.kind == "int8"
    assert cosines(DEFAULT_MODEL, texts).mean() > 0.99


def test_a_vector_does_not_depend_on_its_batch():
    encoder = named_encoder(DEFAULT_MODEL)
    np.testing.assert_allclose(np.vstack([encoder.encode([text]) for text in TEXTS]), encoder.encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize("pooling, kind", [("mean", "int8"), ("cls", "int8"), ("max", "transformer")])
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


def test_roberta_runs_in_int8_without_the_word_cache(tmp_path):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    specials, alphabet = ["<s>", "<pad>", "</s>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=64).save_pretrained(
        tmp_path
    )
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = RobertaConfig(vocab_size=tokenizer.get_vocab_size(), max_position_embeddings=66, **size)
    AutoModel.from_config(config).save_pretrained(tmp_path)
    folder, _ = prepare_model(str(tmp_path))
    assert load_encoder(folder).spec.kind == "int8"
    assert not BatchTokenizer(folder / TOKENIZER_FILE).caches_words
    assert cosines(tmp_path).min() > 0.999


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
    with pytest.raises(SentbankError, match="is not a folder"):
        named_encoder(f"static:{tmp_path}/absent")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([" ", " ", "the", "[SEP]", "\u0301", "Σ", "\0"]) | st.text(max_size=4)).map("".join),
        min_size=1,
    )
)
def test_the_word_cache_gives_the_tokenizers_own_ids(real_tokenizer, texts):
    texts = texts * 40  # Enough to go through the cache.
    tokens = real_tokenizer(text_array(["left out", *texts])[1:])
    expected = [row.ids for row in real_tokenizer.tokenizer.encode_batch(texts, add_special_tokens=False)]
    assert real_tokenizer.caches_words
    assert [ids.tolist() for ids in np.split(tokens.ids, tokens.offsets[1:-1])] == expected


def test_fitting_brings_a_static_table_closer_to_its_model(tiny_bert, tmp_path):
    folder, _ = prepare_model(tiny_bert)
    model, texts, unseen = load_encoder(folder), banks.sentences(1000, seed=2), banks.sentences(100, seed=3)
    write_static(folder, tmp_path, texts, model.encode(vocabulary(folder).to_pylist() + texts))
    fitted, unfitted = load_encoder(tmp_path), named_encoder(f"static:{tiny_bert}")
    closeness = [(encoder.encode(unseen) * model.encode(unseen)).sum(axis=1).mean() for encoder in (fitted, unfitted)]
    assert closeness[0] > max(0.9, closeness[1])
    for encoder in (fitted, unfitted):
        np.testing.assert_allclose(np.linalg.norm(encoder.encode(ODD_TEXTS), axis=1), 1, atol=1e-5)

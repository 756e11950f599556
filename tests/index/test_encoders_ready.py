"""Static encoders that others made: Model2Vec folders and files of word vectors."""

import gzip
import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.index.encoders import word_vectors
from sentbank.index.encoders.prepare import named_encoder
from tests import banks
from tests.index.encoder_support import TEXTS, cosines

WORDS = [*banks.COMMON, *(word for topic in banks.TOPICS for word in topic)]


def lines(words, vectors):
    return "".join(f"{word} {' '.join(map(str, vector))} \n" for word, vector in zip(words, vectors, strict=True))


def one_hot(file, words):
    """An encoder whose vector shows which words it found, and their weights."""
    file.write_text(f"{len(words)} {len(words)}\n" + lines(words, np.eye(len(words))))
    return named_encoder(str(file))


def found(encoder, words, text):
    return [word for word, weight in zip(words, encoder.encode([text])[0], strict=True) if weight > 1e-3]


@pytest.fixture
def tokenizer(tiny_bert):
    return Tokenizer.from_file(f"{tiny_bert}/tokenizer.json")


def test_a_model2vec_folder_is_the_weighted_mean_of_known_tokens(tokenizer, tmp_path):
    rng, size = np.random.default_rng(0), tokenizer.get_vocab_size()
    rows, mapping, weights = rng.integers(-127, 127, (50, 16), np.int8), rng.integers(50, size=size), rng.random(size)
    save_file({"embeddings": rows, "mapping": mapping, "weights": weights}, tmp_path / "model.safetensors")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps({"max_length": 4}))
    ids = [tokenizer.token_to_id(word) for word in ("the", "cat", "dog")]
    expected = weights[ids] @ rows[mapping[ids]]
    vectors = named_encoder(str(tmp_path)).encode(["The cat 好 dog horse", "好"])
    np.testing.assert_allclose(vectors[0], expected / np.linalg.norm(expected), atol=1e-3)
    assert np.linalg.norm(vectors[1]) == pytest.approx(1)

    save_file({"embeddings": rows}, tmp_path / "model.safetensors")
    with pytest.raises(SentbankError, match="a row for each token"):
        named_encoder(str(tmp_path))


def test_a_static_sentence_transformer_is_read_as_a_table(tokenizer, tmp_path):
    SentenceTransformer(modules=[StaticEmbedding(tokenizer, embedding_dim=16)]).save(
        str(tmp_path), create_model_card=False
    )
    assert named_encoder(f"static:{tmp_path}").spec.kind == "static"
    assert cosines(tmp_path, [text for text in TEXTS if text.strip()]).min() > 0.9999


def test_frequent_words_weigh_less_and_unknown_ones_nothing(tmp_path):
    words = ["the", "Cat", "cat", ". . .", "sat"]
    encoder = one_hot(tmp_path / "words.vec", words)
    the, cat, _, _, sat = encoder.encode(["The CAT, unheard, sat."])[0]
    assert 0 < the < cat < sat
    assert found(encoder, words, "catty cat") == ["Cat"]


def test_chinese_is_divided_into_the_files_own_words(tmp_path):
    words = ["的", "我们", "研究", "生命", "起源", "研究生", "命", "NLP"]
    encoder = one_hot(tmp_path / "sgns.txt", words)
    assert found(encoder, words, "我们研究生命的起源。") == ["的", "我们", "研究", "生命", "起源"]
    assert found(encoder, words, "他是nlp研究生") == ["研究生", "NLP"]


def test_a_long_file_is_cut_to_its_commonest_words(tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "MAX_WORDS", 2)
    words = ["to", "be", "or"]
    assert found(one_hot(tmp_path / "long.txt", words), words, "to be or") == ["to", "be"]


@pytest.mark.parametrize(
    "content, problem",
    [
        (b"", "no words"),
        (b"Some notes about the vectors.\n", "parse"),
        (b"a 1 2 3\nb 1 2\n", "fewer than 3 numbers"),
        (b"a 1 nan\n", "NaN"),
        (b"3 2\na 1 2\n", "2 words sooner"),
        (b"1 4\na " + np.arange(4, dtype=np.float32).tobytes(), "not UTF-8 text"),
    ],
)
def test_a_bad_file_of_word_vectors_is_refused(tmp_path, content, problem):
    (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(SentbankError, match=problem):
        named_encoder(str(tmp_path / "bad.txt"))


def test_a_bank_keeps_the_word_vectors_that_indexed_it(tmp_path):
    glove, texts = tmp_path / "glove.txt.gz", banks.sentences(300, seed=4)
    glove.write_bytes(gzip.compress(lines(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), 25))).encode()))
    banks.add(tmp_path / "bank", tmp_path / "corpus.txt", texts)
    banks.index(tmp_path / "bank", encoder=f"static:{glove}")
    vectors = api.encode(tmp_path / "corpus.txt", encoder=glove)
    glove.unlink()
    np.testing.assert_array_equal(api.encode(tmp_path / "corpus.txt", bank=tmp_path / "bank"), vectors)
    assert api.search(tmp_path / "bank", texts[:5], k=1)["text"].to_pylist() == texts[:5]

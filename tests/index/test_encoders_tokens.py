import json
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from sentbank.index.encoders import tokens as tokens_module
from sentbank.index.encoders.inputs import text_array
from sentbank.index.encoders.prepare import DEFAULT_MODEL
from sentbank.index.encoders.readable import MULTILINGUAL_MODEL
from sentbank.index.encoders.tokens import BatchTokenizer
from sentbank.index.encoders.words import words_are_independent
from tests.index.encoder_support import TEXTS, byte_level_tokenizer

AWKWARD = [
    " ",
    " ",
    " ",
    "  ",
    "\t",
    "\n",
    "\0",
    "\xa0",
    "\u3000",
    "\u0301",
    "\u0600",
    "\u200d",
    "▁",
    "Σ",
    "ﬁ",
    "'s",
    "##",
]
AWKWARD += ["the", "The", "unaffable", "x" * 50, "[SEP]", "[sep]", "<mask>", "</s>", "你好"]
PIECES = st.sampled_from(AWKWARD) | st.text(max_size=3) | st.text(st.characters(max_codepoint=127), max_size=8)
SENTENCES = st.lists(st.lists(PIECES, max_size=12).map("".join), min_size=1, max_size=12)


def from_hub(model):
    return json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())


def wordpiece():
    return Tokenizer.from_str(json.dumps(from_hub(DEFAULT_MODEL)))


def cased_wordpiece_with_gaps():
    pieces = ["[UNK]", "T", "The", "the", "th", "##e", "##he", "##x", "x", "un", "##aff", "##a", "##able", "!", "1"]
    tokenizer = Tokenizer(models.WordPiece({piece: place for place, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def byte_level(**options):
    tokenizer = byte_level_tokenizer([*TEXTS, *(a + b for a in AWKWARD for b in AWKWARD)], **options)
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    return tokenizer


def sentencepiece():
    state = from_hub(MULTILINGUAL_MODEL)
    state["model"]["vocab"] = state["model"]["vocab"][:20_000]
    return Tokenizer.from_str(json.dumps(state))


@pytest.fixture(
    scope="module",
    params=[wordpiece, cased_wordpiece_with_gaps, byte_level, lambda: byte_level(add_prefix_space=True), sentencepiece],
)
def tokenize(request, tmp_path_factory):
    file = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    request.param().save(str(file))
    with pytest.MonkeyPatch.context() as patch:
        # Small limits, so that a few sentences reach the trie, overflow the cache and come in portions.
        limits = {"_LEAST_SENTENCES": 1, "_TRIE_WORDS": 50, "_MAX_CACHED_BYTES": 2000, "_ARRAY_BYTES": 200}
        for name, value in limits.items():
            patch.setattr(tokens_module, name, value)
        yield BatchTokenizer(file)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(SENTENCES)
def test_words_give_the_tokenizers_own_ids(tokenize, texts):
    tokens = tokenize(text_array(["left out", *texts])[1:])
    expected = [row.ids for row in tokenize.tokenizer.encode_batch(texts, add_special_tokens=False)]
    assert tokenize.caches_words
    assert [ids.tolist() for ids in np.split(tokens.ids, tokens.offsets[1:-1])] == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: tokenizer.add_tokens(["new york"]),
        lambda tokenizer: tokenizer.add_tokens([AddedToken("<end>", rstrip=True)]),
        lambda tokenizer: setattr(tokenizer, "normalizer", normalizers.Strip()),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", pre_tokenizers.ByteLevel(use_regex=False)),
        lambda tokenizer: setattr(tokenizer, "pre_tokenizer", None),
    ],
)
def test_a_tokenizer_whose_pieces_may_cross_a_space_gets_whole_sentences(change):
    change(tokenizer := byte_level_tokenizer(["a"]))
    assert not words_are_independent(tokenizer)

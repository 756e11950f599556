import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.retrieve.copies import Originals
from tests import banks

ORIGINAL = "It doesn't take long to see that the director has lost all interest in his characters."


@pytest.mark.parametrize(
    ("original", "text", "is_copy"),
    [
        (ORIGINAL, "it does n't take long to see that the director has lost all interest in his characters .", True),
        (ORIGINAL, ORIGINAL.replace("director", "writer").replace("'", "’"), True),
        (
            ORIGINAL,
            f"RT @critic: {ORIGINAL} Avoid it, and rent the first one again instead, which is far better.",
            True,
        ),
        (ORIGINAL, "The director has lost all interest in his characters", True),
        (ORIGINAL, "It doesn't take long to boil an egg.", False),
        (ORIGINAL, "the director", False),
        ("Why?", "WHY!!", True),
        ("Why?", "Who?", False),
        ("?!", "...", False),
        ("这部电影的导演已经对他的角色完全失去了兴趣。", "这部电影的导演已经对他的角色完全失去了兴趣了！", True),
        ("这部电影的导演已经对他的角色完全失去了兴趣。", "今天的天气非常好，我们一起去公园散步吧。", False),
    ],
)
def test_close_copies(original, text, is_copy):
    assert Originals(["something else", original]).copied_by(["", text]).tolist() == [False, is_copy]


def test_nearly_every_sentence_with_one_word_changed_is_found():
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list(string.ascii_lowercase), 5)) for _ in range(500)])
    sentences = rng.choice(words, (20_000, 14))
    originals = Originals(list(map(" ".join, sentences[10_000:])))
    sentences[np.arange(20_000), rng.integers(14, size=20_000)] = "other"
    found = originals.copied_by(list(map(" ".join, sentences)))
    assert not found[:10_000].any()
    assert found[10_000:].mean() > 0.99


@given(st.lists(st.tuples(st.integers(0, 2), st.text("abé !", max_size=3))))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_only_the_first_of_a_group_is_no_repeat(rows):
    keys = [(group, text.replace(" ", "").replace("!", "") or text) for group, text in rows]
    found = Originals([text for _, text in rows], np.array([group for group, _ in rows], int)).repeats()
    assert found.tolist() == [key in keys[:place] for place, key in enumerate(keys)]


def test_distinct_results_are_made_up_to_k(bank, tmp_path):
    text = "the dog and the horse eat bread in the rain by the river road"
    banks.add(bank, tmp_path / "copies.txt", [f"{text} {number}" for number in range(40)])
    banks.index(bank)
    queries = ["the film was good", f"{text} 7", "a bad phone"]
    assert sum(found.startswith(text) for found in api.search(bank, queries, k=5)["text"].to_pylist()) == 5
    found = api.search(bank, queries, k=5, distinct=True)
    assert sum(found.startswith(text) for found in found["text"].to_pylist()) == 1
    assert found["query"].to_pylist() == [0] * 5 + [1] * 5 + [2] * 5
    assert found["rank"].to_pylist() == [1, 2, 3, 4, 5] * 3

"""Properties of selecting and batching."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank.train.batches import inference_batches, training_batches, without_much_padding
from sentbank.train.selection import gold_repeats, most_confident

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
lengths = st.lists(st.integers(1, 200), min_size=1, max_size=150).map(np.array)


@quick
@given(st.lists(st.integers(1, 50), min_size=2, max_size=6).map(np.array), st.integers(0, 200), st.integers(0, 99))
def test_the_surest_of_each_class_are_kept_in_the_gold_ratio(gold_counts, count, seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(len(gold_counts)), 200)
    kept = np.zeros(200, bool)
    kept[most_confident(probabilities, gold_counts, count)] = True
    assert kept.sum() <= count
    for label, share in enumerate(gold_counts / gold_counts.sum()):
        predicted = probabilities.argmax(axis=1) == label
        assert abs((kept & predicted).sum() - min(share * count, predicted.sum())) <= 1
        confidence = probabilities[:, label]
        assert confidence[kept & predicted].min(initial=1) >= confidence[~kept & predicted].max(initial=0)


@pytest.mark.parametrize(("kept", "repeats"), [([600, 300], [3, 3]), ([600, 0], [2, 7]), ([0, 0], [1, 1])])
def test_gold_examples_make_up_for_a_class_that_the_bank_lacks(kept, repeats):
    assert gold_repeats(np.array([20, 10]), np.array(kept), np.array([2, 1])).tolist() == repeats


@quick
@given(lengths, st.integers(1, 40))
def test_an_epoch_holds_every_row_once(lengths, batch_size):
    batches = training_batches(lengths, batch_size, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(1 <= len(rows) <= batch_size for rows in batches)


@quick
@given(lengths, st.integers(1, 1000))
def test_inference_holds_every_row_once_within_the_token_budget(lengths, max_tokens):
    batches = inference_batches(lengths, max_tokens)
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= max_tokens for rows in batches)


def test_training_batches_are_mostly_free_of_padding():
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 100, 3000)
    padded = sum(len(rows) * lengths[rows].max() for rows in training_batches(lengths, 32, rng))
    assert padded < 1.1 * lengths.sum()


def test_a_batch_is_divided_only_where_that_saves_padding():
    lengths = np.array([10, 90, 11, 12, 88, 10, 40, 41, 40])
    pieces = without_much_padding(np.arange(9), lengths)
    assert [sorted(piece.tolist()) for piece in pieces] == [[0, 2, 3, 5], [6, 7, 8], [1, 4]]
    assert len(without_much_padding(np.array([0, 2, 3]), lengths)) == 1

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.retrieve.candidates import MODES, retrieve_candidates, task_embeddings
from sentbank.retrieve.filters import Filter
from sentbank.retrieve.lengths import match_lengths
from tests import banks

TEXTS = banks.sentences(60, seed=99)[:30]
LABELS = ["film"] * 15 + ["pets"] * 15
lengths = st.lists(st.integers(1, 200), min_size=1, max_size=150).map(np.array)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("k", [1, 7, 600, 9999])
def test_retrieval_gives_k_distinct_candidates(searcher, mode, k):
    found = retrieve_candidates(searcher, TEXTS, LABELS, k, mode)
    assert len(set(found["id"].to_pylist())) == len(found) == min(k, 3000)
    assert (np.diff(found["score"]) <= 0).all()


@pytest.mark.parametrize("mode, queries", list(zip(MODES, [2, 1, 30], strict=True)))
def test_every_query_gets_its_share_of_the_candidates(indexed_bank, searcher, mode, queries):
    found = retrieve_candidates(searcher, TEXTS, LABELS, 600, mode, any_length=True)["id"].to_numpy()
    ids, cosines = banks.exact(indexed_bank, task_embeddings(searcher.encoder, TEXTS, LABELS, mode))
    assert len(cosines) == queries
    assert np.isin(ids[np.argsort(-cosines)[:, : 600 // queries]], found).mean() > 0.95


def test_held_out_files_beside_the_task_are_left_out_and_counted(indexed_bank, tmp_path, capsys):
    def write(name, texts):
        (tmp_path / name).write_text("text\tlabel\n" + "".join(f"{text}\t{len(text) % 2}\n" for text in texts))

    def retrieve(**options):
        found = api.retrieve(indexed_bank, train=tmp_path / "a_train.tsv", k=50, any_length=True, **options)
        return set(found["text"].to_pylist())

    write("a_train.tsv", TEXTS)
    nearest = sorted(retrieve())
    assert "No dev or test file" in capsys.readouterr().err
    write("a_dev.tsv", [f"{text.upper()} !" for text in nearest[:25]])
    write("a_test.tsv", [f"{text} too" for text in nearest[25:]])
    found = retrieve()
    assert len(found - set(nearest)) == 50
    assert int(capsys.readouterr().err.partition("Left out ")[2].split()[0]) >= 50
    assert retrieve(keep_held_out=True) == set(nearest)
    assert retrieve(keep_held_out=True, dev=tmp_path / "a_dev.tsv").isdisjoint(nearest[:25])


def test_candidates_are_as_long_as_the_task(large):
    def mean_length(**options):
        found = retrieve_candidates(large, TEXTS, LABELS, 500, "label-average", **options)
        return pc.mean(pc.utf8_length(found["text"])).as_py()

    task = np.mean([len(text) for text in TEXTS])
    assert abs(mean_length() - task) < abs(mean_length(any_length=True) - task) / 2


@given(lengths, lengths, st.integers(1, 200))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_matching_lengths_never_loses_candidates(found, examples, count):
    rows = match_lengths(found, examples, count)
    assert len(set(rows)) == len(rows) == min(count, len(found))


def test_matched_sentences_are_as_long_as_the_examples_and_the_best_of_their_length():
    rng = np.random.default_rng(0)
    found, examples = rng.integers(5, 400, 5000), rng.integers(20, 120, 100)
    rows = match_lengths(found, examples, 300)
    np.testing.assert_allclose(np.percentile(found[rows], [20, 50, 80]), np.percentile(examples, [20, 50, 80]), atol=6)
    assert rows.max() < 2500


def test_a_filter_that_nothing_passes_gives_no_candidates(searcher):
    found = retrieve_candidates(
        searcher, TEXTS, LABELS, 5, "all-average", TEXTS, where=Filter(max_chars=1), distinct=True
    )
    assert (len(found), found.column_names) == (0, ["id", "score", "text", "source"])
    assert len(searcher.search(TEXTS, where=Filter(max_chars=1), distinct=True, rerank="model")) == 0

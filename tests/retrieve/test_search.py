import numpy as np
import pytest
import ray
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.index.generation import Plan
from sentbank.retrieve.candidates import MODES, retrieve_candidates, task_embeddings
from sentbank.retrieve.filters import Filter
from tests import banks

QUERIES = banks.sentences(60, seed=99)
LABELS = ["film"] * 15 + ["pets"] * 15


@pytest.fixture(scope="module")
def searcher(indexed_bank):
    with api.open_bank(indexed_bank) as searcher:
        yield searcher


@pytest.fixture(scope="module")
def large_bank(tmp_path_factory, tiny_bert):
    """Large enough that a search probes only some lists."""
    folder = tmp_path_factory.mktemp("large")
    banks.add(folder / "bank", folder / "corpus.txt", banks.sentences(80_000, seed=0))
    banks.index(folder / "bank", encoder=f"static:{tiny_bert}", shards=8)
    return folder / "bank"


@pytest.mark.parametrize("k", [1, 10, 300, 5000])
def test_recall(large_bank, k):
    generation = banks.generation(large_bank)
    assert generation.tuning.plans[0].probes < generation.space.lists
    assert banks.recall(large_bank, QUERIES, k) >= 0.9


def test_recall_of_label_averages_that_crowd_into_one_shard(large_bank):
    with api.open_bank(large_bank) as searcher:
        means = task_embeddings(searcher.encoder, QUERIES[:30], LABELS, "label-average")
        assert banks.recall(large_bank, means, 8000, searcher.search_vectors(means, 8000, means=True)) >= 0.9


@given(st.integers(1, 4000), st.integers(1, 5))
@settings(max_examples=25, derandomize=True, deadline=None)
def test_each_query_gets_k_distinct_rows_best_first(searcher, k, count):
    found = searcher.search(QUERIES[:count], k)
    rows = min(k, 3000)
    assert found.column_names == ["query", "rank", "id", "score", "text"]
    query, rank, ids, scores = (found[name].to_numpy().reshape(count, rows) for name in found.column_names[:4])
    assert (query == np.arange(count)[:, None]).all()
    assert (rank == np.arange(1, rows + 1)).all()
    assert (np.diff(np.sort(ids)) > 0).all()
    assert (np.diff(scores) <= 0).all()


def test_scores_and_texts_belong_to_their_ids(indexed_bank, searcher):
    found, (_, cosines) = searcher.search(QUERIES, 50), banks.exact(indexed_bank, QUERIES)
    np.testing.assert_allclose(found["score"], cosines[found["query"], found["id"]], atol=0.01)
    assert found["text"].equals(api.export(indexed_bank)["text"].take(found["id"]))


def test_too_few_probed_sentences_widen_the_search(searcher):
    found = searcher._neighbours.find(searcher.encoder.encode(QUERIES[:3]), 2000, Plan(k=1, probes=1, candidates=2000))
    assert len(found) == 6000


def test_a_blank_query_keeps_its_position(searcher):
    assert searcher.search(["the cat", " ", "the rain"], 1)["query"].to_pylist() == [0, 2]


@pytest.mark.parametrize("vectors", [np.ones((1, 3)), np.zeros((1, 64)), np.full((1, 64), np.nan)])
def test_bad_vectors_are_refused(searcher, vectors):
    with pytest.raises(SentbankError, match="64 finite numbers"):
        searcher.search_vectors(vectors)


def test_deletion_reaches_open_searchers_and_old_versions(bank):
    banks.index(bank, shards=2)
    with api.open_bank(bank) as newest, api.open_bank(bank, version=2) as pinned:
        doomed = newest.search(QUERIES[0], 300)["id"].to_pylist()
        api.delete(bank, ids=doomed)
        for searcher in (newest, pinned):
            assert len(searcher.search(QUERIES[0], 10)) == 10
            assert sorted(searcher.search(QUERIES[0], 3000)["id"].to_pylist() + doomed) == list(range(3000))
        api.delete(bank, ids=range(3000))
        assert len(newest.search(QUERIES)) == 0


@pytest.mark.parametrize("replicas", [1, 2])
def test_actors_give_the_same_answers_even_after_one_dies(ray_started, bank, replicas):
    api.delete(bank, ids=range(0, 3000, 2))
    expected = api.search(bank, QUERIES, k=700)
    with api.open_bank(bank, workers=2 // replicas, replicas=replicas) as searcher:
        assert searcher.search(QUERIES, 700).equals(expected)
        ray.kill(searcher._neighbours.shards._actors[0])
        assert searcher.search(QUERIES, 700).equals(expected)


def test_filters_apply_before_the_cut(searcher):
    everything = searcher.search(QUERIES[0], 3000).to_pylist()
    wanted = [row["id"] for row in everything if 30 <= len(row["text"]) <= 33]
    where = Filter(min_chars=30, max_chars=33, sources=["corpus.*"], languages=["en"])
    assert len(set(searcher.search(QUERIES[0], 10, where=where)["id"].to_pylist()) & set(wanted[:15])) == 10
    assert len(searcher.search(QUERIES[0], 10, where=Filter(languages=["zh"]))) == 0
    assert searcher.sources() == searcher.search(QUERIES[0], 1, with_source=True)["source"].to_pylist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("k", [1, 7, 600, 9999])
def test_retrieval_gives_k_distinct_candidates(searcher, mode, k):
    found = retrieve_candidates(searcher, QUERIES[:30], LABELS, k, mode)
    assert len(set(found["id"].to_pylist())) == len(found) == min(k, 3000)


@pytest.mark.parametrize("mode, queries", list(zip(MODES, [2, 1, 30], strict=True)))
def test_every_query_gets_its_share_of_the_candidates(indexed_bank, searcher, mode, queries):
    found = retrieve_candidates(searcher, QUERIES[:30], LABELS, 600, mode)["id"].to_numpy()
    ids, cosines = banks.exact(indexed_bank, task_embeddings(searcher.encoder, QUERIES[:30], LABELS, mode))
    assert len(cosines) == queries
    assert np.isin(ids[np.argsort(-cosines)[:, : 600 // queries]], found).mean() > 0.95


def test_retrieval_leaves_out_held_out_sentences(searcher):
    nearest = retrieve_candidates(searcher, QUERIES[:30], LABELS, 400, "label-average")["text"].to_pylist()
    found = retrieve_candidates(
        searcher, QUERIES[:30], LABELS, 50, "label-average", [f"{t.upper()} !" for t in nearest]
    )
    assert len(found) == 50
    assert set(found["text"].to_pylist()).isdisjoint(nearest)

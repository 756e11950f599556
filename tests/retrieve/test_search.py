from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import ray
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.bank.compact import compact
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.bank.workers import InProcess
from sentbank.index.build import without_deleted
from sentbank.index.codebook import load_codebook
from sentbank.index.codebook_arrays import FINE_STEP
from sentbank.index.encoders.load import bank_encoder
from sentbank.index.plans import Plan
from sentbank.index.refining import refine
from sentbank.retrieve.candidates import task_embeddings
from sentbank.retrieve.hits import Hits, best_first
from sentbank.retrieve.planning import Planner
from sentbank.retrieve.request import Request
from tests import banks

QUERIES = banks.sentences(60, seed=99)
LABELS = ["film"] * 15 + ["pets"] * 15


@pytest.mark.parametrize("k", [1, 10, 300, 5000])
def test_recall(large_bank, k):
    generation = banks.generation(large_bank)
    assert generation.tuning.plans[0].probes < generation.space.lists
    assert banks.recall(large_bank, QUERIES, k) >= 0.9


def test_recall_of_label_averages_that_crowd_into_one_shard(large_bank):
    with api.open_bank(large_bank) as searcher:
        means = task_embeddings(searcher.encoder, QUERIES[:30], LABELS, "label-average")
        assert banks.recall(large_bank, means, 8000, searcher.search_vectors(means, 8000, means=True)) >= 0.9


@pytest.mark.parametrize(("rows", "needs_fewer"), [(10**6, True), (10**8, False)])
def test_averages_get_fewer_candidates_only_if_they_ask_for_much_of_the_bank(indexed_bank, rows, needs_fewer):
    generation, neighbours = banks.generation(indexed_bank), SimpleNamespace(rows=rows, matching=rows)
    mean, single = (Planner(generation, neighbours, Request(means=means)).plan(100_000) for means in (True, False))
    assert (mean.candidates < single.candidates) == needs_fewer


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


def test_compacted_ids_cost_nothing_and_stay_hidden_from_older_searchers(bank):
    with api.open_bank(bank) as older:
        older.search(QUERIES[0])
        api.delete(bank, ids=range(100))
        compact(Store(bank), InProcess(), partial(without_deleted, Store(bank), InProcess()))
        assert sorted(older.search(QUERIES[0], 3000)["id"].to_pylist()) == list(range(100, 3000))
    with api.open_bank(bank) as newer:
        assert len(newer._deletions.current()) == 0
        assert len(newer.search(QUERIES[0], 3000)) == 2900


@pytest.mark.parametrize("k", [1, 10, 2500])
def test_exact_search_is_brute_force(large, large_vectors, k):
    found, cosines = large.search(QUERIES[:8], k, exact=True), large.encoder.encode(QUERIES[:8]) @ large_vectors.T
    np.testing.assert_allclose(found["score"], cosines[found["query"], found["id"]], atol=2e-6)
    np.testing.assert_allclose(found["score"], -np.sort(-cosines)[:, :k].ravel(), atol=2e-6)


@pytest.mark.parametrize("k", [30_000, 79_000, 80_000, 10**12])
def test_a_threshold_scan_still_gives_k_distinct_rows(large, k):
    found = large.search(QUERIES[:2], k)
    ids, scores = (found[name].to_numpy().reshape(2, min(k, 80_000)) for name in ("id", "score"))
    assert (np.diff(np.sort(ids)) > 0).all()
    assert (np.diff(scores) <= 0).all()


def test_answers_do_not_depend_on_the_batch(large):
    together = large.search(QUERIES * 10, 20)
    assert together["query"].to_pylist() == np.repeat(np.arange(600), 20).tolist()
    alone = large.search(QUERIES[7], 20)
    np.testing.assert_allclose(together["score"][547 * 20 : 548 * 20], alone["score"], atol=1e-3)


def test_queries_are_read_only_as_results_are_taken(searcher):
    read = []

    def blocks():
        while True:
            read.append(1)
            yield pa.array(QUERIES)

    results = list(islice(searcher.stream(blocks(), Request(k=2)), 4))
    assert results[-1]["query"][-1].as_py() >= 60
    assert len(read) < 10


def test_a_file_of_queries_keeps_positions_across_blocks(indexed_bank, searcher, tmp_path):
    (tmp_path / "queries.txt").write_text((" " * 99 + "\n") * 25_000 + "the cat\n")
    found = api.search(indexed_bank, [""], queries=tmp_path / "queries.txt", k=1)
    assert found["query"].to_pylist() == [25_001]
    np.save(tmp_path / "queries.npy", np.asfortranarray(searcher.encoder.encode(["the rain", "the cat"])))
    assert api.search(indexed_bank, queries=tmp_path / "queries.npy", k=1)["id"][1] == found["id"][0]
    (tmp_path / "cut.npy").write_bytes((tmp_path / "queries.npy").read_bytes()[:-8])
    with pytest.raises(SentbankError, match="not a whole"):
        api.search(indexed_bank, queries=tmp_path / "cut.npy")


def test_reranking_by_the_model_orders_the_neighbours_by_its_cosines(indexed_bank, searcher):
    model = bank_encoder(Store(indexed_bank), banks.generation(indexed_bank).space.model)
    texts = searcher.search(QUERIES[1], 30)["text"]
    cosines = model.encode(texts) @ model.encode(QUERIES[1:2])[0]
    found = searcher.search(QUERIES[:2], 5, rerank="model", rerank_depth=30)
    assert found["rank"].to_pylist() == [1, 2, 3, 4, 5] * 2
    np.testing.assert_allclose(found["score"][5:], -np.sort(-cosines)[:5], atol=1e-4)


def test_reranking_by_a_cross_encoder(searcher, tiny_bert, tmp_path):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(tiny_bert, num_labels=1).eval()
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    texts = searcher.search(QUERIES[0], 100)["text"].to_pylist()
    with torch.no_grad():
        scores = model(**tokenizer(QUERIES[:1] * 100, texts, padding=True, return_tensors="pt")).logits.sigmoid()
    found = searcher.search(QUERIES[0], 3, rerank=str(tmp_path))
    np.testing.assert_allclose(found["score"], scores[:, 0].topk(3).values, atol=1e-6)
    with pytest.raises(SentbankError, match="not a cross-encoder"):
        searcher.search(QUERIES[0], rerank=tiny_bert)


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-2, -0.5, 0, 0.25, 1])), min_size=1), st.integers(1, 9))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_hits_are_ordered_by_query_then_score_then_id(pairs, k):
    queries, scores = np.array(pairs, np.float32).T.copy()
    ids = np.random.default_rng(0).permutation(len(pairs))
    expected = np.lexsort((ids, -scores, queries))
    expected = np.concatenate([expected[queries[expected] == query][:k] for query in range(4)])
    assert best_first(queries, scores, ids, k)[0].tolist() == expected.tolist()
    kth = [[*sorted(scores[queries == query], reverse=True), *[-np.inf] * k][k - 1] for query in range(4)]
    assert Hits.of(0, queries, ids, scores).kth_scores(k, 4).tolist() == kth


@pytest.mark.parametrize("queries", [2, 200])
def test_refining_agrees_with_the_codebook(indexed_bank, queries):
    codebook = load_codebook(Store(indexed_bank), banks.generation(indexed_bank).space.codebook)
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((2000, 64), np.float32) / 8
    fine, rotated = codebook.encode(np.arange(2000), vectors)["fine"], vectors[:queries] @ codebook.rotation
    owners, rough = np.sort(rng.integers(queries, size=2000)), rng.random(2000, np.float32)
    levels = np.stack([fine["code"] & 15, fine["code"] >> 4], axis=2).reshape(2000, -1) - 7.5
    detail = (rotated[owners] * levels * codebook.spreads * FINE_STEP).sum(axis=1)
    expected = (rough + fine["scale"] * detail) * fine["gain"]
    np.testing.assert_allclose(refine(codebook, rotated, owners, rough, fine), expected, atol=5e-4)


def test_a_stray_file_among_the_manifests_hides_no_deletion(bank):
    (bank / "manifests/desktop.ini").touch()
    with api.open_bank(bank) as searcher:
        [best] = searcher.search(QUERIES[0], 1)["id"].to_pylist()
        api.delete(bank, ids=[best])
        assert best not in searcher.search(QUERIES[0], 5)["id"].to_pylist()


def test_sentences_that_the_encoder_cannot_read_are_still_found(bank, tmp_path):
    banks.add(bank, tmp_path / "th.txt", [f"ประโยค{'ก' * number} ภาษาไทย" for number in range(60)])
    banks.index(bank)
    assert len(api.search(bank, "the cat", k=30, sources="th.txt")) == 30


def test_a_query_that_is_not_unicode(indexed_bank):
    with pytest.raises(SentbankError, match="not valid Unicode"):
        api.search(indexed_bank, "caf\udce9")

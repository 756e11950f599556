import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank.index.centroids import Assigner, train_centroids
from sentbank.index.codebook import Codebook
from sentbank.index.generation import IdRange
from sentbank.index.layout import Sizing
from sentbank.index.refining import refine
from sentbank.index.sharding import shard_ranges
from sentbank.index.torch_codes import TorchCoder


def unit_vectors(count, dimensions, seed):
    vectors = np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)
    vectors /= np.sqrt(np.arange(1, dimensions + 1, dtype=np.float32))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def refined_scores(codebook, queries, vectors):
    coded = codebook.encode(np.arange(len(vectors)), vectors)
    rotated = queries @ codebook.rotation
    index = codebook.empty_index()
    scan = index.pq.decode(np.ascontiguousarray(coded["scan"])) + codebook.centroids[coded["list"]]
    return refine(codebook, rotated, np.arange(len(rotated)), (rotated * scan).sum(axis=1), coded["fine"])


@pytest.mark.parametrize("dimensions", [7, 100, 384])
@pytest.mark.parametrize("trained_on", [1, 3000])
def test_refined_scores_are_cosines(dimensions, trained_on):
    codebook = Codebook.train(unit_vectors(trained_on, dimensions, 0), Sizing().layout(dimensions, 16))
    queries, vectors = unit_vectors(500, dimensions, 1), unit_vectors(500, dimensions, 2)
    errors = refined_scores(codebook, queries, vectors) - (queries * vectors).sum(axis=1)
    # Four bits leave about a tenth of what the scan code missed.
    assert errors.std() < (0.08 / dimensions**0.5 if trained_on > 1 else 0.05)
    np.testing.assert_allclose(refined_scores(codebook, vectors, vectors), 1, atol=2e-3)


@pytest.mark.parametrize("factory", [None, "IVF8,PQ10", "PCA64,IVF1,PQ2x4fs"])
def test_torch_gives_the_codes_that_faiss_does(factory):
    codebook = Codebook.train(unit_vectors(3000, 100, 0), Sizing(factory=factory).layout(100, 3000))
    ids, vectors = 2**40 + np.arange(2500), unit_vectors(2500, 100, 1)
    on_cpu, by_torch = codebook.encode(ids, vectors), TorchCoder(codebook, "cpu").encode(ids, vectors)
    # Rounding can tip the odd value over the edge between two codes.
    assert (on_cpu == by_torch).mean() > 0.98
    index = codebook.empty_index()
    residuals = vectors @ codebook.rotation - codebook.centroids[by_torch["list"]]
    assert (index.pq.compute_codes(residuals) == by_torch["scan"]).mean() > 0.999
    assert len(TorchCoder(codebook, "cpu").encode(ids[:0], vectors[:0])) == 0


def test_among_very_many_lists_assignment_is_all_but_exact():
    points = unit_vectors(9000, 16, 0)
    centroids = train_centroids(points, 4096)
    distances = np.square(centroids).sum(axis=1) - 2 * points @ centroids.T
    assert (Assigner(centroids)(points) == distances.argmin(axis=1)).mean() > 0.97


@given(st.integers(1, 4096))
@settings(derandomize=True, deadline=None)
def test_codes_stay_within_their_budgets(dimensions):
    codebook = Codebook.random(dimensions, Sizing().layout(dimensions, 1))
    assert codebook.coded_type["scan"].itemsize <= 48
    assert codebook.fine_type.itemsize <= 200
    assert codebook.rotation.shape[1] >= min(dimensions, 384)


@given(st.lists(st.integers(1, 3 << 20), min_size=1, max_size=8), st.integers(0, 8), st.none() | st.integers(1, 9))
@settings(derandomize=True, deadline=None)
def test_shard_ranges_cover_every_id_once(sizes, old_count, count):
    bounds = (2**33 + np.cumsum([0, *sizes])).tolist()
    pieces = [IdRange(first_id=bounds[at], end_id=bounds[at + 1], rows=size) for at, size in enumerate(sizes)]
    ranges = shard_ranges(pieces[:old_count], pieces[old_count:], 1 << 20, count)
    assert [first for first, _ in ranges] + [bounds[-1]] == [bounds[0]] + [end for _, end in ranges]
    assert count is None or len(ranges) == min(count, sum(sizes))

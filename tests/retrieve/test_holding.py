"""Where shards are held: on nodes, in the cache of remote files, and on a GPU."""

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.store import Store
from sentbank.index import gpu_scan
from sentbank.retrieve.filters import Filter
from sentbank.retrieve.placement import Node, place
from tests import banks
from tests.s3_server import s3_server

QUERIES = banks.sentences(40, seed=97)


@given(st.lists(st.integers(1, 10), min_size=1, max_size=40), st.integers(2, 5), st.integers(1, 2))
@settings(max_examples=50, derandomize=True, deadline=None)
def test_every_shard_is_placed_within_memory_and_replicas_keep_apart(sizes, count, replicas):
    nodes = [Node(str(number), 2 * sum(sizes), 1 + number) for number in range(count)]
    holdings = place(sizes, nodes, None, replicas)
    assert sorted(number for holding in holdings for number in holding.shards) == list(range(len(sizes)))
    assert all(len(set(holding.nodes)) == replicas for holding in holdings)
    assert all(sum(holding.memory for holding in holdings if node in holding.nodes) <= node.memory for node in nodes)


def test_a_node_with_more_memory_holds_more():
    small, big = Node("small", 10, 1), Node("big", 70, 1)
    holdings = place([10] * 8, [small, big], None, 1)
    assert sum(holding.memory for holding in holdings if holding.nodes == (big,)) == 70
    with pytest.raises(SentbankError, match="fewer replicas"):
        place([10] * 8, [small, big], None, 2)


@pytest.fixture(scope="module")
def remote_bank(indexed_bank):
    with s3_server() as bucket:
        store = Store(f"{bucket}/bank")
        store.fs.put(str(indexed_bank), store.root, recursive=True)
        yield store


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTBANK_CACHE", str(tmp_path))
    return tmp_path / "shards"


def test_remote_shards_are_fetched_once_and_again_if_the_cache_is_spoilt(remote_bank, searcher, cache, monkeypatch):
    expected = searcher.search(QUERIES, 200)
    assert api.search(remote_bank.url, QUERIES, k=200).equals(expected)
    with monkeypatch.context() as patch:
        patch.setattr(type(remote_bank.fs), "_cat_ranges", None)
        patch.setattr(remote_bank.fs, "cat_ranges", None)
        assert api.search(remote_bank.url, QUERIES, k=200).equals(expected)
    for file in cache.iterdir():
        with file.open("r+b") as copy:
            copy.write(b"spoilt!")
    assert api.search(remote_bank.url, QUERIES, k=200).equals(expected)


def test_the_cache_keeps_within_its_limit_under_open_searchers(remote_bank, searcher, cache, monkeypatch):
    monkeypatch.setenv("SENTBANK_SHARD_CACHE", "150KB")
    with api.open_bank(remote_bank.url) as one, api.open_bank(remote_bank.url) as other:
        for reader in (one, other, one):
            assert reader.search(QUERIES[:2], 3000).equals(searcher.search(QUERIES[:2], 3000))
            assert 0 < sum(file.stat().st_blocks * 512 for file in cache.iterdir()) <= 150_000


def test_a_damaged_remote_shard_is_an_error(remote_bank, indexed_bank, cache):
    records = banks.generation(indexed_bank).shards[0].records
    sound = remote_bank.get(records)
    remote_bank.write(records.path, sound[:-100] + bytes(100))
    with pytest.raises(DamagedError, match="checksum"):
        api.search(remote_bank.url, QUERIES, k=3000)
    remote_bank.write(records.path, sound)


@pytest.fixture
def card(monkeypatch):
    """The indexes that were sent to the GPU. Without one they stay on the CPU, which runs all but FAISS's kernels."""
    sent, send = [], gpu_scan.to_gpu if gpu_scan.faiss_gpus() else lambda index, _: index
    monkeypatch.setattr(gpu_scan, "faiss_gpus", lambda: 1)
    monkeypatch.setattr(gpu_scan, "to_gpu", lambda index, device: sent.append(send(index, device)) or sent[-1])
    return sent


def test_the_gpu_index_finds_what_the_cpu_does(indexed_bank, card, capsys):
    assert banks.recall(indexed_bank, QUERIES, 10) >= 0.9
    assert len(card) == 3
    assert "on the CPU" not in capsys.readouterr().err


def test_the_cpu_takes_filters_and_large_k(large_bank, card):
    with api.open_bank(large_bank) as searcher:
        found = searcher.search(QUERIES, where=Filter(max_chars=30))
        assert max(map(len, found["text"].to_pylist())) <= 30
        assert len(searcher.search(QUERIES, 6000)) == 240_000
    assert not card


def test_a_gpu_that_disagrees_gives_way(indexed_bank, searcher, card, monkeypatch, capsys):
    def spoil(index, _):
        faiss.copy_array_to_vector(-np.roll(faiss.vector_to_array(index.pq.centroids), 5), index.pq.centroids)
        return index

    monkeypatch.setattr(gpu_scan, "to_gpu", spoil)
    assert banks.recall(indexed_bank, QUERIES, 10) >= 0.9
    assert "differ from the CPU's" in capsys.readouterr().err

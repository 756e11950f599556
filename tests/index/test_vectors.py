"""Plain vectors in and out, factory strings and memory budgets."""

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.index import vector_files
from sentbank.index.layout import Sizing
from tests import banks

QUERIES = banks.sentences(40, seed=99)


@pytest.fixture
def small_bank(tmp_path, monkeypatch):
    """Two parts with some sentences deleted, so that rows and ids differ."""
    monkeypatch.setattr(vector_files, "_UNIT_ROWS", 130)
    banks.add(tmp_path / "bank", tmp_path / "a.txt", banks.sentences(200, seed=0))
    banks.add(tmp_path / "bank", tmp_path / "b.txt", banks.sentences(200, seed=1))
    api.delete(tmp_path / "bank", ids=[0, 129, 199, 300])
    return tmp_path / "bank"


def random_vectors(count=396):
    return np.random.default_rng(0).standard_normal((count, 30))


def save_parquet(file, vectors, **columns):
    pq.write_table(pa.table({"Embedding": list(vectors), **columns}), file, row_group_size=150)


@pytest.mark.parametrize("form", ["npy", "npy by columns", "several npy", "parquet"])
def test_given_vectors_find_their_sentences(small_bank, tmp_path, form):
    vectors, ids = random_vectors(), api.export(small_bank)["id"]
    source = tmp_path / ("v.parquet" if form == "parquet" else "v*.npy")
    if form == "parquet":
        save_parquet(source, vectors, id=ids)
    for number, piece in enumerate(np.array_split(vectors, 3 if form == "several npy" else 1)):
        np.save(tmp_path / f"v{number}.npy", np.asarray(piece, "<f2", order="F" if "columns" in form else "C"))
    assert banks.index(small_bank, vectors=str(source), shards=2).encoded == 396
    with api.open_bank(small_bank) as searcher:
        assert searcher.search_vectors(vectors, 1)["id"].to_pylist() == ids.to_pylist()
    assert banks.index(small_bank, vectors=str(source)).encoded == 0


def test_an_index_without_an_encoder_is_kept_up_or_says_why_not(small_bank, tmp_path, tiny_bert):
    np.save(tmp_path / "v.npy", random_vectors())
    banks.index(small_bank, vectors=str(tmp_path / "v.npy"))
    assert banks.index(small_bank, shards=3, recall=0.95).shards == 3
    assert api.verify(small_bank).ok
    with pytest.raises(SentbankError, match="encoder"):
        api.search(small_bank, "a film")
    banks.add(small_bank, tmp_path / "c.txt", banks.sentences(5, seed=2))
    with pytest.raises(SentbankError, match="no encoder"):
        banks.index(small_bank)
    assert banks.index(small_bank, encoder=tiny_bert).encoded == 401


def test_export_encode_index(small_bank, tmp_path, tiny_bert):
    api.export(small_bank, out=tmp_path / "all.parquet")
    api.encode(tmp_path / "all.parquet", encoder=tiny_bert, out=tmp_path / "v.parquet")
    encoded = pq.read_table(tmp_path / "v.parquet")
    assert encoded["text"].to_pylist() == api.export(small_bank)["text"].to_pylist()
    np.save(tmp_path / "other.npy", np.random.default_rng(0).standard_normal((396, 64)))
    with pytest.raises(SentbankError, match="are not what"):
        banks.index(small_bank, vectors=str(tmp_path / "other.npy"), encoder=tiny_bert)
    banks.index(small_bank, vectors=str(tmp_path / "v.parquet"), encoder=tiny_bert)
    assert banks.index(small_bank, vectors=str(tmp_path / "v.parquet"), shards=2).encoded == 0
    assert banks.recall(small_bank, QUERIES, 10) >= 0.9
    banks.add(small_bank, tmp_path / "c.txt", banks.sentences(5, seed=2))
    assert banks.index(small_bank).encoded == 5


@pytest.mark.parametrize(
    "name, write, message",
    [
        ("v.npy", lambda file: np.save(file, random_vectors(400)), "400 rows, and the bank has 396"),
        ("v.npy", lambda file: np.save(file, np.ones(396)), "a row for each sentence"),
        ("v.npy", lambda file: np.save(file, random_vectors() * (np.arange(396) != 200)[:, None]), "id 203 is zero"),
        ("v.npy", lambda file: np.save(file, random_vectors() * np.nan), "not finite"),
        ("v.npy", lambda file: file.write_text("1,2,3\n4,5,6"), "not a .npy file"),
        ("v.parquet", lambda file: save_parquet(file, random_vectors(), id=range(396)), "id 0 where the bank has id 1"),
        ("v.parquet", lambda file: save_parquet(file, [*random_vectors(395), np.ones(3)]), "another length"),
        ("v.parquet", lambda file: pq.write_table(pa.table({"text": ["a"]}), file), "lists of numbers"),
        ("v.csv", lambda file: file.write_text("1,2"), "uncompressed .npy or Parquet"),
    ],
)
def test_bad_vectors_are_refused(small_bank, tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(SentbankError, match=message):
        banks.index(small_bank, vectors=str(tmp_path / name))
    assert api.info(small_bank).index is None


def test_faiss_alone_searches_an_exported_index(bank, tmp_path):
    ids, scores = banks.exact(bank, QUERIES)
    nearest = ids[scores.argmax(axis=1)]
    api.delete(bank, ids=[int(nearest[0])])
    assert sum(api.export_index(bank, shard=number, out=tmp_path / "one.faiss").rows for number in range(3)) == 2999
    api.export_index(bank, out=tmp_path / "all.faiss")
    with api.open_bank(bank) as searcher:
        _, found = faiss.read_index(str(tmp_path / "all.faiss")).search(searcher.encoder.encode(QUERIES), 20)
    assert nearest[0] not in found
    assert (found == nearest[:, None]).any(axis=1).mean() > 0.85


@pytest.mark.parametrize("factory", ["IVF8,PQ16", "PCA48,IVF4,PQ24x4fsr"])
def test_a_factory_string_shapes_the_index_and_stays(small_bank, tmp_path, tiny_bert, factory):
    banks.index(small_bank, encoder=tiny_bert, factory=factory)
    banks.add(small_bank, tmp_path / "c.txt", banks.sentences(5, seed=2))
    assert banks.index(small_bank).encoded == 5
    assert api.info(small_bank).index.factory.endswith(factory)
    assert banks.recall(small_bank, QUERIES, 10) >= 0.9


@pytest.mark.parametrize(
    "factory", ["Flat", "IVF8,SQ8", "IVF0,PQ16", "IVF8,PQ7", "PCA128,IVF8,PQ16", "IVF9999999,PQ16"]
)
def test_other_factory_strings_are_refused(bank, factory):
    with pytest.raises(SentbankError, match="--factory"):
        banks.index(bank, factory=factory)


def test_a_memory_budget_is_kept(bank, tiny_bert):
    banks.index(bank, encoder=tiny_bert, memory="100kB", shards=1)
    assert api.info(bank).index.memory_bytes <= 100_000
    assert banks.recall(bank, QUERIES, 10) >= 0.9
    with pytest.raises(SentbankError, match="larger --memory"):
        banks.index(bank, memory="1kB")
    with pytest.raises(SentbankError, match="fewer --shards"):
        banks.index(bank, shards=32)


@given(st.integers(1, 4096), st.integers(500_000, 10**10))
@settings(derandomize=True, deadline=None)
def test_by_default_a_sentence_takes_at_most_64_bytes(dimensions, sentences):
    assert Sizing().layout(dimensions, sentences).memory_bytes(sentences) <= 64 * sentences


def test_numbered_files_must_sort_by_number(small_bank, tmp_path):
    for number, piece in enumerate(np.array_split(random_vectors(), 12)):
        np.save(tmp_path / f"part-{number}.npy", piece)
    with pytest.raises(SentbankError, match="Pad the numbers"):
        banks.index(small_bank, vectors=str(tmp_path / "part-*.npy"))


def test_wide_vectors_without_an_encoder_keep_their_recall(small_bank, tmp_path):
    vectors, queries = np.split(np.random.default_rng(0).standard_normal((426, 500)), [396])
    np.save(tmp_path / "v.npy", vectors)
    banks.index(small_bank, vectors=str(tmp_path / "v.npy"))
    best = np.argsort(-queries @ (vectors.T / np.linalg.norm(vectors, axis=1)), axis=1)[:, :10]
    with api.open_bank(small_bank) as searcher:
        found = searcher.search_vectors(queries, 10)["id"].to_numpy().reshape(-1, 10)
    truth = api.export(small_bank)["id"].to_numpy()[best]
    assert np.mean([np.isin(true, ids).mean() for true, ids in zip(truth, found, strict=True)]) > 0.85

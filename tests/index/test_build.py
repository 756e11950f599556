import shutil

import faiss
import numpy as np
import pytest

from sentbank import api
from sentbank.bank.cache import cache_folder
from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.manifest import commit
from sentbank.bank.store import Store
from sentbank.bank.workers import InProcess
from tests import banks
from tests.s3_server import s3_server

QUERIES = banks.sentences(60, seed=99)


class Watched(InProcess):
    """Counts units, and does something before the nth."""

    def __init__(self, at=None, action=None):
        self.units, self.at, self.action = 0, at, action

    def map(self, function, units, *, gpu=False):
        for position, unit in enumerate(units):
            self.units += 1
            if self.units == self.at:
                self.action()
            yield position, function(unit)


def interrupt():
    raise KeyboardInterrupt


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def test_shards_are_standard_faiss_files_with_one_codebook(indexed_bank):
    indexes = [faiss.read_index(str(indexed_bank / shard.scan.path)) for shard in banks.generation(indexed_bank).shards]
    assert [type(index) for index in indexes] == [faiss.IndexIVFPQFastScan] * 3
    assert [index.ntotal for index in indexes] == [1000] * 3
    assert len({faiss.vector_to_array(index.pq.centroids).tobytes() for index in indexes}) == 1


def test_a_rerun_does_nothing(bank):
    version = api.info(bank).version
    report = banks.index(bank, shards=3)
    assert (report.encoded, report.version) == (0, version)
    assert Store(bank).sizes("work") == {}


@pytest.mark.parametrize("count", [1, 2, 200])
@pytest.mark.parametrize("kind", ["", "static:"])
def test_tiny_banks(tmp_path, tiny_bert, count, kind):
    texts = banks.sentences(count, seed=4)
    banks.add(tmp_path / "bank", tmp_path / "a.txt", texts)
    banks.index(tmp_path / "bank", encoder=kind + tiny_bert, shards=4)
    found = api.search(tmp_path / "bank", texts[-1], k=500)
    assert sorted(found["text"].to_pylist()) == sorted(texts)
    assert found["text"][0].as_py() == texts[-1]
    assert api.verify(tmp_path / "bank").ok


@pytest.mark.parametrize("stop_at", [2, 12, 19])
def test_an_interrupted_build_resumes_and_ends_the_same(tmp_path, tiny_bert, stop_at):
    banks.add(tmp_path / "a", tmp_path / "a.txt", banks.sentences(3000, seed=0))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    banks.index(tmp_path / "a", whole := Watched(), encoder=tiny_bert, shards=4)
    with pytest.raises(KeyboardInterrupt):
        banks.index(tmp_path / "b", Watched(stop_at, interrupt), encoder=tiny_bert, shards=4)
    assert api.info(tmp_path / "b").index is None
    for codes in list((tmp_path / "b/work").rglob("*.codes"))[:1] if stop_at == 12 else []:
        flip_a_byte(codes)
    banks.index(tmp_path / "b", rest := Watched(), encoder=tiny_bert, shards=4)
    assert rest.units < whole.units - stop_at + 6
    assert banks.generation(tmp_path / "b") == banks.generation(tmp_path / "a")


@pytest.mark.parametrize(("shards", "spoils_a_shard"), [(3, False), (2, False), (5, False), (2, True)])
def test_written_shards_stand_in_for_their_codes(tmp_path, tiny_bert, shards, spoils_a_shard):
    banks.add(tmp_path / "a", tmp_path / "a.txt", banks.sentences(6000, seed=0))
    bank = shutil.copytree(tmp_path / "a", tmp_path / "b")
    banks.index(tmp_path / "a", whole := Watched(), encoder=tiny_bert, shards=shards)
    with pytest.raises(KeyboardInterrupt):
        banks.index(bank, Watched(whole.units - shards + 3, interrupt), encoder=tiny_bert, shards=3)
    written = list((bank / "index").glob("*.records"))
    assert (len(written), len(list((bank / "work").rglob("*.codes")))) == (2, 4)
    if spoils_a_shard:
        flip_a_byte(written[0])
    banks.index(bank, rest := Watched(), encoder=tiny_bert, shards=shards)
    assert spoils_a_shard or rest.units == (1 if shards == 3 else shards)
    assert banks.generation(bank) == banks.generation(tmp_path / "a")


@pytest.mark.parametrize(("shards", "is_little"), [(None, True), (3, False)])
def test_a_small_append_is_little_unless_it_moves_every_shard(bank, tmp_path, monkeypatch, shards, is_little):
    monkeypatch.setattr("sentbank.index.build._LITTLE", {True: 100, False: 1})
    banks.add(bank, tmp_path / "more.txt", banks.sentences(40, seed=5))
    banks.index(bank, many := Watched(), shards=shards, for_little=(few := Watched()))
    assert (bool(few.units), bool(many.units)) == (is_little, not is_little)


def test_an_append_encodes_only_what_is_new(bank, tmp_path, capsys):
    before = banks.generation(bank)
    texts = banks.sentences(500, seed=5)
    added = banks.add(bank, tmp_path / "more.txt", texts).added
    assert texts[0] not in api.search(bank, texts[0])["text"].to_pylist()
    assert "not indexed" in capsys.readouterr().err
    assert banks.index(bank).encoded == added
    after = banks.generation(bank)
    assert (after.space, after.shards[:2], len(after.shards)) == (before.space, before.shards[:2], 3)
    assert api.search(bank, texts[0], k=1)["text"].to_pylist() == texts[:1]
    assert texts[0] not in api.search(bank, texts[0], version=2)["text"].to_pylist()
    assert api.verify(bank).ok


def test_an_outgrown_bank_is_indexed_anew_with_the_model_that_it_holds(tmp_path, tiny_bert):
    bank, model = tmp_path / "bank", shutil.copytree(tiny_bert, tmp_path / "model")
    banks.add(bank, tmp_path / "a.txt", banks.sentences(50, seed=0, topics=banks.TOPICS[:1]))
    banks.index(bank, encoder=f"static:{model}")
    before = api.export(bank)
    shutil.rmtree(model)
    total = banks.add(bank, tmp_path / "b.txt", banks.sentences(5000, seed=1, topics=banks.TOPICS[1:])).sentences
    assert banks.index(bank).encoded == total
    assert api.export(bank)[:50].equals(before)
    assert banks.recall(bank, QUERIES, 10) >= 0.9


def test_another_encoder_replaces_the_index(bank, tiny_bert):
    assert banks.index(bank, encoder=tiny_bert).encoded == 3000
    assert api.info(bank).index.encoder == tiny_bert
    assert banks.recall(bank, QUERIES, 10) >= 0.9


def test_resharding_encodes_nothing_and_changes_no_answer(bank):
    before = api.search(bank, QUERIES, k=20)
    for count in (7, 1):
        report = banks.index(bank, shards=count)
        assert (report.encoded, report.shards) == (0, count)
        assert api.search(bank, QUERIES, k=20).equals(before)


def test_a_higher_recall_is_reached_without_encoding(bank):
    assert banks.index(bank, recall=0.99).encoded == 0
    assert banks.recall(bank, QUERIES, 10) >= 0.99


def test_compaction_takes_deleted_text_out_of_the_shards(bank):
    doomed = api.search(bank, QUERIES[0], k=5)
    api.delete(bank, ids=doomed["id"].to_pylist() + list(range(1000, 2000)))
    before = api.search(bank, QUERIES, k=5)
    api.compact(bank)
    stored = b"".join(file.read_bytes() for file in bank.glob("index/*.records"))
    assert not any(text.encode() in stored for text in doomed["text"].to_pylist())
    assert api.search(bank, QUERIES, k=5).equals(before)
    assert len(banks.generation(bank).shards) == 2
    assert api.verify(bank).ok


@pytest.mark.parametrize("file", ["scan", "records", "block_checksums"])
@pytest.mark.parametrize("harm", ["flipped", "missing", "swapped"])
def test_a_damaged_shard_is_named_and_only_it_is_rebuilt(bank, file, harm):
    before = api.search(bank, QUERIES, k=3000)
    other, path = (bank / getattr(shard, file).path for shard in banks.generation(bank).shards[:2])
    {"flipped": flip_a_byte, "missing": type(path).unlink, "swapped": lambda path: shutil.copy(other, path)}[harm](path)
    with pytest.raises(DamagedError, match=path.name):
        api.search(bank, QUERIES, k=3000)
    assert [bank / damage.path for damage in api.verify(bank).damaged] == [path]
    assert banks.index(bank).encoded == 1000
    # BLAS rounds differently in a batch of another size, which can tip the odd code.
    before, after = (found.sort_by("query").sort_by("id") for found in (before, api.search(bank, QUERIES, k=3000)))
    assert after["text"].equals(before["text"])
    np.testing.assert_allclose(after["score"], before["score"], atol=2e-3)


def test_a_damaged_codebook_or_encoder_is_restored_without_encoding(bank):
    space = banks.generation(bank).space
    for blob in (space.codebook, space.table["table.npy"], space.model["int8.onnx"]):
        flip_a_byte(bank / blob.path)
    assert len(api.verify(bank).damaged) == 3
    assert banks.index(bank).encoded == 0
    assert api.verify(bank).ok


def test_verify_sees_an_index_that_does_not_fit_its_encoder(bank, tiny_bert):
    wrong = banks.generation(bank)
    banks.index(bank, encoder=tiny_bert)
    wrong = wrong.model_copy(update={"shards": banks.generation(bank).shards}).model_dump(mode="json")
    commit(Store(bank), lambda manifest: manifest.model_copy(update={"index": wrong}))
    assert "of its own sentences" in str(api.verify(bank))
    banks.index(bank, rebuild=True)
    assert api.verify(bank).ok


def test_an_ingest_during_the_build_is_kept(bank, tmp_path):
    banks.add(bank, tmp_path / "a.txt", banks.sentences(10, seed=6))
    banks.index(bank, Watched(1, lambda: banks.add(bank, tmp_path / "b.txt", banks.sentences(20, seed=7))))
    assert (api.info(bank).sentences, api.info(bank).index.sentences) == (3030, 3010)


def test_of_two_builds_the_later_is_refused(bank, tiny_bert):
    with pytest.raises(SentbankError, match="Another job changed the index"):
        banks.index(bank, Watched(1, lambda: banks.index(bank, shards=2)), encoder=tiny_bert)
    assert api.verify(bank).ok


def test_ids_beyond_32_bits(tmp_path, tiny_bert):
    commit(Store(tmp_path / "bank"), lambda manifest: manifest.model_copy(update={"next_id": 2**40}))
    texts = banks.sentences(100, seed=8)
    banks.add(tmp_path / "bank", tmp_path / "a.txt", texts)
    banks.index(tmp_path / "bank", encoder=tiny_bert)
    assert api.search(tmp_path / "bank", texts[7], k=1)["id"].to_pylist() == [2**40 + 7]


def test_on_s3(tmp_path, tiny_bert, indexed_bank, monkeypatch):
    with s3_server() as bucket:
        bank = f"{bucket}/bank"
        banks.add(bank, tmp_path / "corpus.txt", banks.sentences(3000, seed=0))
        banks.index(bank, encoder=f"static:{tiny_bert}", shards=3)
        assert api.search(bank, QUERIES).equals(api.search(indexed_bank, QUERIES))
        assert api.search(bank, QUERIES, out=f"{bucket}/found.parquet").rows == 600
        doomed = api.search(bank, QUERIES[0], k=1).to_pylist()[0]
        api.delete(bank, ids=[doomed["id"]])
        api.compact(bank)
        assert not any(doomed["text"].encode() in file.read_bytes() for file in cache_folder("shards").iterdir())
        store, records = Store(bank), banks.generation(bank).shards[0].records
        store.write(records.path, store.get(records)[:-100])
        monkeypatch.setenv("SENTBANK_CACHE", str(tmp_path))  # The usual one has a sound copy.
        with pytest.raises(DamagedError, match=records.path):
            api.search(bank, QUERIES)

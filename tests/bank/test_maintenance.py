"""Delete, compact, clean-up, verify and repair."""

import io
import shutil
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from sentbank.bank.compact import compact
from sentbank.bank.damage import known_damage
from sentbank.bank.delete import delete
from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.leases import writing
from sentbank.bank.manifest import commit, open_manifest, versions
from sentbank.bank.orphans import remove_orphans
from sentbank.bank.parts import deleted_ids, sample_sentences
from sentbank.bank.store import Store
from sentbank.bank.verify import verify
from sentbank.bank.workers import InProcess
from tests.bank.faults import Fault, inject
from tests.bank.support import add, rows, sentences, texts, write_jsonl

WORKERS = InProcess()
A, B, SHARED = sentences(4, 1), sentences(4, 2), sentences(2, 3)


@pytest.fixture
def two_sources(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    first = write_jsonl(folder / "a.jsonl", A + SHARED, "https://a.example/x")
    return first, write_jsonl(folder / "b.jsonl", SHARED + B, "http://www.b.example")


def no_index(manifest, ids):
    raise AssertionError("there is no index to rewrite")


def files(store):
    return {path: store.read(path) for path in store.sizes("")}


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "selection",
    [
        {"sources": ["b.jsonl"]},
        {"sources": ["{folder}/b*"]},
        {"url_patterns": ["www.b.example"]},
        {"url_patterns": ["*.B.example"]},
        {"url_patterns": ["http://*.b.example/*"]},
        {"url_patterns": ["*b.ex*", "a.example/y/*", "example"]},
    ],
)
def test_deleting_an_origin_takes_text_first_seen_elsewhere(bank, two_sources, selection, together):
    for sources in [two_sources] if together else [two_sources[:1], two_sources]:
        add(bank, *sources)
    selection = {
        key: [value.format(folder=two_sources[0].parent) for value in values] for key, values in selection.items()
    }
    assert delete(bank, WORKERS, **selection).deleted == 6
    for version in versions(bank):
        assert texts(bank, version) == A
        assert open_manifest(bank, version).sentences == len(A)
    assert sorted(sample_sentences(bank, open_manifest(bank), 100, 0)["text"].to_pylist()) == sorted(A)
    assert delete(bank, WORKERS, **selection).already_deleted == 6


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({}, "Say what to delete"),
        ({"sources": [""]}, "Say what to delete"),
        ({"ids": [0, 10**30]}, "no sentence with id"),
        ({"ids": [0], "sources": ["c.jsonl"]}, "no source called c.jsonl"),
    ],
)
def test_a_mistaken_delete_changes_nothing(bank, two_sources, selection, message):
    add(bank, *two_sources)
    before = files(bank)
    with pytest.raises(SentbankError, match=message):
        delete(bank, WORKERS, **selection)
    assert files(bank) == before


def test_a_pattern_that_matches_nothing_says_how_patterns_work(bank, two_sources):
    add(bank, *two_sources)
    report = delete(bank, WORKERS, url_patterns=["b.example"])
    assert report.version == 1 and "*.example.com its subdomains" in str(report)


def test_compact_removes_deleted_text_for_good(tmp_path, any_bank, two_sources):
    store = any_bank
    add(store, two_sources[0])
    add(store, two_sources[1])
    old_index = store.put("index", ".shard", b"old")
    commit(store, lambda manifest: manifest.model_copy(update={"index": {"shards": [old_index.model_dump()]}}))
    delete(store, WORKERS, sources=["b.jsonl"])
    delete(store, WORKERS, ids=[1])
    before, gone = rows(store), deleted_ids(store).tolist()

    def rewrite_index(manifest, ids):
        assert ids.tolist() == gone
        with writing(store):
            return {"shards": [store.put("index", ".shard", b"new").model_dump()]}

    report = compact(store, WORKERS, rewrite_index)
    assert (report.purged, report.sentences, report.expired_versions) == (7, 3, (1, 2, 3, 4, 5))
    assert rows(store) == before
    stored = files(store)
    tables = [pq.read_table(io.BytesIO(data)) for path, data in stored.items() if path.endswith(".parquet")]
    assert [row for table in tables for row in table.to_pylist()] == before
    assert [data for path, data in stored.items() if path.startswith("index/")] == [b"new"]
    with pytest.raises(SentbankError, match=r"Version 2 .* was expired"):
        open_manifest(store, 2)
    assert add(store, write_jsonl(tmp_path / "c.jsonl", [*B, A[1].upper(), "This one is really new."])).added == 1
    assert rows(store)[-1]["id"] > max(gone)
    assert verify(store, WORKERS).ok


def test_a_bank_can_be_emptied(bank, two_sources):
    add(bank, *two_sources)
    delete(bank, WORKERS, sources=[two_sources[0].parent])
    assert compact(bank, WORKERS, no_index).sentences == 0
    assert rows(bank) == sample_sentences(bank, open_manifest(bank), 5, 0).to_pylist() == []


def test_clean_up_spares_pinned_versions_resumable_work_and_other_peoples_files(bank, two_sources):
    add(bank, two_sources[0])
    for shard in (b"first", b"second"):
        index = {"shard": bank.put("index", ".shard", shard).model_dump()}
        commit(bank, lambda manifest, index=index: manifest.model_copy(update={"index": index}))
    with pytest.raises(OSError), inject(Fault("full disk", at=0, folder="ledgers")):
        add(bank, two_sources[1])
    bank.write("index/notes.txt", b"mine")
    orphan = bank.put("sentences", ".parquet", b"orphan")
    assert remove_orphans(bank) == {orphan.path: 6}
    assert compact(bank, WORKERS, no_index).expired_versions == ()

    assert compact(bank, WORKERS, no_index, thorough=True).expired_versions == (1, 2, 3)
    assert not bank.sizes("work") and len(bank.names("sentences")) == 1 and len(bank.names("index")) == 2
    add(bank, two_sources[1])
    assert texts(bank) == A + SHARED + B


def test_clean_up_waits_for_a_running_writer_but_not_a_dead_one(bank, two_sources, short_leases):
    add(bank, *two_sources)
    bank.write("leases/write-dead", b"held")
    cleaner = threading.Thread(target=remove_orphans, args=(bank,))
    with writing(bank):
        index = {"shard": bank.put("index", ".shard", b"not committed yet").model_dump()}
        cleaner.start()
        cleaner.join(1.5)
        assert cleaner.is_alive()
        commit(bank, lambda manifest: manifest.model_copy(update={"index": index}))
    cleaner.join()
    assert verify(bank, WORKERS).ok and not bank.names("leases")


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def swap(path):
    shutil.copy(next(other for other in sorted(path.parent.iterdir()) if other != path), path)


@pytest.fixture
def used_bank(tmp_path, bank, corpus, small_units):
    """Appended to, compacted, and with a deletion pending."""
    add(bank, corpus / "0.jsonl")
    add(bank, corpus)
    delete(bank, WORKERS, ids=[row["id"] for row in rows(bank)[::7]])
    compact(bank, WORKERS, no_index)
    delete(bank, WORKERS, ids=[rows(bank)[3]["id"]])
    return bank


@pytest.mark.parametrize(
    ("folders", "harm"),
    [
        (["sentences"], flip),
        (["sentences"], swap),
        (["sentences"], Path.unlink),
        (["copies"], flip),
        (["keys"], flip),
        (["ledgers", "deletions"], flip),
        (["mirrors"], Path.unlink),
        (["sentences", "keys", "copies", "ledgers"], Path.unlink),
    ],
)
def test_verify_names_damage_and_ingest_rebuilds_only_that(used_bank, corpus, folders, harm):
    bank, root = used_bank, Path(used_bank.root)
    before = files(bank)
    harmed = sorted(f"{folder}/{bank.names(folder)[1]}" for folder in folders)
    for path in harmed:
        harm(root / path)
    if "sentences" in folders:
        with pytest.raises(DamagedError, match=harmed[-1]):
            rows(bank)
    assert sorted(damage.path for damage in verify(bank, WORKERS).damaged) == harmed

    untouched = {path: (root / path).stat().st_ino for path in before if path not in harmed}
    assert list(add(bank, corpus).repaired) == harmed
    assert verify(bank, WORKERS).ok
    assert files(bank) == before
    rewritten = [path for path, inode in untouched.items() if (root / path).stat().st_ino != inode]
    assert len(rewritten) <= len(harmed), "only a run's part and its copies are written together"


def test_repair_needs_the_original_source(tmp_path, bank, two_sources):
    add(bank, two_sources[0])
    bank.remove(open_manifest(bank).parts[0].file.path)
    with pytest.raises(SentbankError, match=r"takes .*a\.jsonl as it was first ingested"):
        add(bank, two_sources[1])


def test_a_bank_can_be_moved_and_its_index_is_verified(tmp_path, bank, two_sources):
    add(bank, *two_sources)
    shard = bank.put("index", ".shard", b"vectors")
    commit(bank, lambda manifest: manifest.model_copy(update={"index": {"a": [{"file": shard.model_dump()}]}}))
    moved = Store(shutil.move(bank.root, tmp_path / "moved"))
    flip(Path(moved.locate(shard.path)))
    [damage] = verify(moved, WORKERS).damaged
    assert damage.path == shard.path and "sentbank index" in damage.fix
    assert known_damage(moved, [shard]) == {shard}

import gzip
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sentbank.bank import ingest as ingest_module
from sentbank.bank import runs
from sentbank.bank.actors import RayWorkers
from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.ingest import ingest
from sentbank.bank.manifest import commit, open_manifest, versions
from sentbank.bank.parts import sample_sentences
from sentbank.bank.store import Store
from sentbank.bank.threads import InThreads
from sentbank.bank.verify import verify
from sentbank.bank.workers import InProcess
from tests.bank.support import add, rows, sentences, texts, write_jsonl


@pytest.mark.parametrize("seed", range(4))
def test_the_first_copy_wins_across_files_and_appends(tmp_path, bank, small_units, seed):
    rng, pool = random.Random(seed), sentences(1500)
    expected, total = {}, 0
    for append in range(3):
        files = []
        for number in range(rng.randint(1, 3)):
            drawn = rng.choices(pool, k=rng.randint(1, 600))
            spelled = [rng.choice([text, text.upper(), text.replace(".", " .")]) for text in drawn]
            files.append(write_jsonl(tmp_path / f"{append}-{number}.jsonl", spelled))
            for text, spelling in zip(drawn, spelled, strict=True):
                expected.setdefault(text, (spelling, str(files[-1])))
            total += len(drawn)
        report = add(bank, *files)
        total -= report.added + (report.dropped["duplicate"].rows if "duplicate" in report.dropped else 0)
    found = rows(bank)
    assert [(row["text"], row["source"]) for row in found] == list(expected.values())
    assert [row["id"] for row in found] == sorted({row["id"] for row in found})
    assert total == 0


def test_an_append_keeps_earlier_versions_and_reads_no_earlier_text(tmp_path, any_bank, corpus, monkeypatch):
    add(any_bank, corpus)
    before = rows(any_bank)
    read, paths = Store.read, []
    with monkeypatch.context() as patch:
        patch.setattr(Store, "read", lambda store, path: paths.append(path) or read(store, path))
        report = add(any_bank, corpus, write_jsonl(tmp_path / "new.jsonl", [before[0]["text"], *sentences(5, 1)]))
    assert (report.files, report.known_files, report.added) == (1, 4, 5)
    assert not [path for path in paths if path.startswith("sentences/")]
    assert rows(any_bank)[:-5] == rows(any_bank, version=1) == before
    assert add(any_bank, corpus).version == 2
    assert not any_bank.sizes("work")


def test_waves_commit_whole_files(tmp_path, bank, corpus, monkeypatch):
    add(bank, corpus)
    monkeypatch.setattr(ingest_module, "WAVE_BYTES", 1)
    in_waves = Store(tmp_path / "waves")
    assert add(in_waves, corpus).added == len(rows(bank))
    assert versions(in_waves) == [1, 2, 3, 4]
    assert texts(in_waves) == texts(bank)


def test_ids_beyond_32_bits(bank, corpus, small_units):
    commit(bank, lambda manifest: manifest.model_copy(update={"next_id": 5 << 30}))
    add(bank, corpus)
    assert rows(bank)[0]["id"] == 5 << 30
    assert len(set(texts(bank))) == len(texts(bank)) > 500


def test_a_changed_source_or_setting_is_refused(tmp_path, bank):
    path = write_jsonl(tmp_path / "a.jsonl", sentences(5))
    add(bank, path)
    os.utime(path, (1, 1))
    assert add(bank, path, text_column="text").files == 0, "only its date changed"
    with pytest.raises(SentbankError, match="lines was False and is now True"):
        add(bank, path, lines=True)
    path.write_text(path.read_text().replace("0x4", "0x9"))
    with pytest.raises(SentbankError, match="has changed since"):
        add(bank, path)
    assert add(bank, path, allow_changed=True).added == 1
    assert add(bank, path).files == 0


def test_a_source_that_changes_while_it_is_read_is_refused(tmp_path, bank, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", sentences(5))
    keys = runs.sentence_keys
    monkeypatch.setattr(runs, "sentence_keys", lambda found: (write_jsonl(path, sentences(6)), keys(found))[1])
    with pytest.raises(SentbankError, match="changed while it was being read"):
        add(bank, path)


def test_a_compressed_stream_resumes_part_way(tmp_path, bank, small_units, monkeypatch):
    path = tmp_path / "a.txt.gz"
    path.write_bytes(gzip.compress("\n".join(sentences(2000)).encode()))
    keys, cleaned = runs.sentence_keys, []

    def interrupted(found):
        cleaned.append(len(found))
        if len(cleaned) == 40:
            raise KeyboardInterrupt
        return keys(found)

    monkeypatch.setattr(runs, "sentence_keys", interrupted)
    with pytest.raises(KeyboardInterrupt):
        add(bank, path)
    add(bank, path)
    assert texts(bank) == sentences(2000)
    assert sum(cleaned[:40]) > 1000 and sum(cleaned) < 2200


@pytest.mark.parametrize("same_sources", [False, True])
def test_simultaneous_writers_lose_nothing(tmp_path, any_bank, same_sources):
    paths = [write_jsonl(tmp_path / f"{seed}.jsonl", sentences(50) + sentences(50, seed)) for seed in (1, 2, 3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: add(any_bank, *(paths if same_sources else [path])), paths))
    assert sorted(texts(any_bank)) == sorted(text for seed in range(4) for text in sentences(50, seed))
    assert verify(any_bank, InProcess()).ok


def test_ray_workers_give_the_same_bank(tmp_path, bank, corpus, ray_started, monkeypatch):
    monkeypatch.setattr("sentbank.bank.sources.UNIT_BYTES", 12_000)
    add(bank, corpus)
    on_ray = Store(tmp_path / "ray")
    with RayWorkers(lambda: None) as workers:
        ingest(on_ray, [str(corpus)], workers)
    assert rows(on_ray) == rows(bank)


def test_threads_give_the_same_bank(tmp_path, bank, corpus, small_units):
    add(bank, corpus)
    in_threads = Store(tmp_path / "threads")
    ingest(in_threads, [str(corpus)], InThreads(2))
    assert rows(in_threads) == rows(bank)


def test_only_a_small_job_does_without_workers(tmp_path, bank, corpus):
    def unreachable():
        raise SentbankError("Ray was asked for")

    def run(source):
        return ingest(bank, [str(source)], RayWorkers(unreachable), in_process_below=10_000)

    assert run(write_jsonl(tmp_path / "a.jsonl", sentences(5, 1))).added == 5
    with pytest.raises(SentbankError, match="Ray was asked for"):
        run(corpus)
    add(bank, corpus)
    with pytest.raises(SentbankError, match="Ray was asked for"):
        run(write_jsonl(tmp_path / "small, but the bank's keys are not.jsonl", sentences(5, 2)))


def test_an_altered_manifest_is_an_error(bank, corpus):
    add(bank, corpus)
    path = "manifests/000000000001.json"
    bank.write(path, bank.read(path).replace(b'"first_id":0', b'"first_id":1'))
    with pytest.raises(DamagedError, match=path):
        open_manifest(bank)
    assert [damage.path for damage in verify(bank, InProcess()).damaged] == [path]


def test_samples_span_the_bank(bank, corpus, small_units):
    add(bank, corpus)
    manifest = open_manifest(bank)
    sample = sample_sentences(bank, manifest, 200, seed=0).to_pylist()
    by_id = {row["id"]: row["text"] for row in rows(bank)}
    assert len({row["id"] for row in sample}) == 200
    assert all(by_id[row["id"]] == row["text"] for row in sample)
    assert max(row["id"] for row in sample) > manifest.next_id * 0.8

"""The short form of benchmarks/faults.py: whatever write fails, a rerun ends where an undisturbed run does."""

import os
import random
from contextlib import suppress
from functools import partial

import pytest

from sentbank.bank.actors import RayWorkers
from sentbank.bank.compact import compact
from sentbank.bank.delete import delete
from sentbank.bank.errors import SentbankError
from sentbank.bank.ingest import ingest
from sentbank.bank.manifest import latest_manifest
from sentbank.bank.store import Store, blobs_in
from sentbank.bank.verify import verify
from sentbank.bank.workers import InProcess
from tests.bank.faults import SURVIVABLE, Fault, inject
from tests.bank.support import add, rows, sentences, write_jsonl
from tests.banks import index


def test_ingest_survives_failed_writes(any_bank, corpus, small_units):
    counter = Fault("none", at=-1)
    with inject(counter):
        add(any_bank, corpus)
    clean, rng = rows(any_bank), random.Random(0)
    last_writes = range(counter.writes - 3, counter.writes)
    for number, at in enumerate([*rng.sample(range(counter.writes - 3), 25 if any_bank.is_local else 2), *last_writes]):
        store, fault = Store(f"{any_bank.url}-{number}"), Fault(SURVIVABLE[number % len(SURVIVABLE)], at)
        with suppress(OSError), inject(fault):
            add(store, corpus)
        assert fault.struck
        assert latest_manifest(store).version == 0 or rows(store) == clean, fault
        add(store, corpus)
        assert rows(store) == clean, fault
        assert verify(store, InProcess()).ok and not store.sizes("work"), fault


def test_index_survives_failed_writes(any_bank, tmp_path, tiny_bert):
    def build(store):
        index(store.url, encoder=tiny_bert, shards=2)
        return latest_manifest(store).index

    source, counter = write_jsonl(tmp_path / "a.jsonl", sentences(150)), Fault("none", at=-1)
    add(any_bank, source)
    with inject(counter):
        clean = build(any_bank)
    points = random.Random(any_bank.is_local).sample(range(counter.writes), 4 if any_bank.is_local else 2)
    for kind, at in zip(SURVIVABLE, points, strict=False):
        store, fault = Store(f"{any_bank.url}-{at}"), Fault(kind, at)
        add(store, source)
        with suppress(OSError, SentbankError), inject(fault):
            build(store)
        assert fault.struck
        assert set(blobs_in(build(store))) == set(blobs_in(clean)), fault
        assert verify(store, InProcess()).ok, fault


@pytest.mark.parametrize("kind", SURVIVABLE)
def test_delete_and_compact_survive_failed_writes(tmp_path, corpus, kind):
    def forget(store):
        delete(store, InProcess(), sources=["1.jsonl"])
        compact(store, InProcess(), lambda manifest, ids: None)

    def outcome(store):
        return rows(store), store.names("sentences"), store.names("copies"), verify(store, InProcess()).ok

    clean, counter = Store(tmp_path / "clean"), Fault("none", at=-1)
    add(clean, corpus)
    with inject(counter):
        forget(clean)
    for at in range(counter.writes):
        store = Store(tmp_path / str(at))
        add(store, corpus)
        with suppress(OSError, SentbankError), inject(Fault(kind, at)):
            forget(store)
        forget(store)
        assert outcome(store) == outcome(clean), at


def test_ingest_survives_a_killed_worker_in_each_pass(tmp_path, bank, corpus, ray_started):
    def die_once(marker, function, unit):
        result = function(unit)
        with suppress(FileExistsError):
            marker.touch(exist_ok=False)
            os._exit(1)
        return result

    class Dying(RayWorkers):
        passes = 0

        def map(self, function, units, *, gpu=False):
            self.passes += 1
            return super().map(partial(die_once, tmp_path / f"died-{self.passes}", function), units)

    add(bank, corpus)
    store = Store(tmp_path / "disturbed")
    with Dying(lambda: None) as workers:
        ingest(store, [str(corpus)], workers)
    assert len(list(tmp_path.glob("died-*"))) == 3
    assert rows(store) == rows(bank)

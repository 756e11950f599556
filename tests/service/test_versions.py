import pytest

from sentbank import api
from sentbank.bank.store import Store
from sentbank.retrieve.service import versions
from sentbank.retrieve.service.messages import Search
from sentbank.retrieve.service.versions import ServedBank
from tests import banks
from tests.service.support import LocalSearchers, local_server, steady_load, until

NEW = "who hate the worst boring dull poor soup"


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(versions, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(versions, "_RETRY_SECONDS", (0, 0))


def append(bank):
    banks.add(bank, bank.parent / "more.txt", [NEW])
    banks.index(bank)
    return api.info(bank).version


def test_a_new_index_takes_over_with_no_failed_request(bank):
    with local_server(bank) as server, steady_load(server):
        newest = append(bank)
        until(lambda: server.ask("/info").json["version"] == newest)
        assert server.found(NEW, k=1)[0]["text"] == NEW
        until(lambda: server.searchers.open_versions == [newest])
    assert server.searchers.open_versions == []


def test_a_pinned_version_stays_but_deletions_apply_at_once(bank):
    pinned = api.info(bank).version
    with local_server(bank, version=pinned) as server:
        append(bank)
        best, second = server.found("the cat", k=2)
        api.delete(bank, ids=[best["id"]])
        assert server.found("the cat", k=1)[0]["id"] == second["id"]
        until(lambda: server.ask("/info").json["sentences"] == 2999)
        assert server.searchers.open_versions == [pinned]


def test_a_damaged_version_does_not_replace_a_sound_one(bank, monkeypatch, capsys):
    monkeypatch.setattr(versions, "_SECONDS_AFTER_FAILED_SWITCH", 0.1)
    old, newest = api.info(bank).version, append(bank)
    scan = bank / banks.generation(bank).shards[-1].scan.path
    (bank / f"manifests/{newest:012d}.json").rename(hidden := bank.parent / "manifest")
    with local_server(bank) as server, steady_load(server):
        scan.rename(bank.parent / "scan")
        hidden.rename(bank / f"manifests/{newest:012d}.json")
        until(lambda: f"Still serving version {old + 1}" in capsys.readouterr().err)
        assert server.ask("/health").status == 200
        (bank.parent / "scan").rename(scan)
        until(lambda: server.search("cat").json["version"] == newest)


def test_a_search_that_finds_its_version_gone_waits_for_the_next(bank, monkeypatch):
    monkeypatch.setattr(versions, "POLL_SECONDS", 3600)
    searchers = LocalSearchers(bank)
    with ServedBank(Store(bank), searchers) as served:
        newest = append(bank)
        served._current.call = lambda *arguments: (bank / "a removed shard").read_bytes()
        [answer] = served.search([Search(queries=[NEW], k=1)])
    assert (answer["version"], answer["results"][0]["text"]) == (newest, NEW)


def test_health_follows_the_bank(bank, monkeypatch):
    monkeypatch.setattr(versions, "_PROBE_SECONDS", 0)
    with local_server(bank) as server:
        (newest := bank / f"manifests/{api.info(bank).version + 1:012d}.json").write_text("damaged")
        until(lambda: server.ask("/health").status == 503)
        reply = server.search("cat")
        assert reply.status == 503
        assert str(bank) not in reply.json["error"]
        newest.unlink()
        until(lambda: server.ask("/health").status == 200)

import pytest

from sentbank.bank import dedup, documents, leases, runs, sources, streams
from sentbank.bank.store import Store
from tests.bank.support import overlapping_corpus
from tests.s3_server import s3_server


@pytest.fixture
def bank(tmp_path):
    return Store(tmp_path / "bank")


@pytest.fixture
def corpus(tmp_path):
    return overlapping_corpus(tmp_path / "corpus")


@pytest.fixture
def small_units(monkeypatch):
    """Kilobytes take the paths that gigabytes do: many blocks, pieces, runs and partitions."""
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2048)
    monkeypatch.setattr(documents, "BLOCK_BYTES", 2048)
    monkeypatch.setattr(sources, "UNIT_BYTES", 12_000)
    monkeypatch.setattr(runs, "RUN_BYTES", 6000)
    monkeypatch.setattr(dedup, "PARTITION_KEYS", 300)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.0)


@pytest.fixture(scope="module")
def s3():
    with s3_server() as url:
        yield url


@pytest.fixture(params=["local", "s3"])
def any_bank(request, tmp_path):
    root = request.getfixturevalue("s3") + f"/{tmp_path.name}" if request.param == "s3" else tmp_path
    return Store(f"{root}/bank")

import pytest

from sentbank import api
from tests import banks


@pytest.fixture(scope="session")
def searcher(indexed_bank):
    with api.open_bank(indexed_bank) as searcher:
        yield searcher


@pytest.fixture(scope="session")
def large_bank(tmp_path_factory, tiny_bert):
    """Large enough that a search probes only some lists. Each topic is a source."""
    folder = tmp_path_factory.mktemp("large")
    texts = banks.sentences(80_000, seed=0)
    for number, name in enumerate(("films", "pets", "weather", "phones")):
        banks.add(folder / "bank", folder / f"{name}.txt", texts[20_000 * number :][:20_000])
    banks.index(folder / "bank", encoder=f"static:{tiny_bert}", shards=8)
    return folder / "bank"


@pytest.fixture(scope="session")
def large(large_bank):
    with api.open_bank(large_bank) as searcher:
        yield searcher


@pytest.fixture(scope="session")
def large_sentences(large_bank):
    return api.export(large_bank)


@pytest.fixture(scope="session")
def large_vectors(large, large_sentences):
    """Row for row with the ids."""
    return large.encoder.encode(large_sentences["text"])

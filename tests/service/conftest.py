import pytest

from tests.service.support import local_server


@pytest.fixture(scope="session")
def server(indexed_bank):
    with local_server(indexed_bank) as client:
        yield client

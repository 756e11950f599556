import numpy as np
import pytest

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.retrieve.service.guard import read_token
from tests import banks
from tests.service.support import TOKEN, Client, local_server

SEARCH = '{"queries": ["cat"]}'


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("SENTBANK_TOKEN", raising=False)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_answers_to_its_own_names(server, host):
    assert server.ask("/search", SEARCH, {"Host": host}).status == 200


@pytest.mark.parametrize("host", ["site.test", "localhost.site.test", "127.0.0.1.site.test:80", "a@localhost", ""])
def test_a_name_that_was_pointed_at_loopback_gets_nothing(server, host):
    replies = [server.ask(path, headers={"Host": host}) for path in ("/", "/info", "/metrics")]
    assert {reply.status for reply in [*replies, server.ask("/search", SEARCH, {"Host": host})]} == {403}


def test_another_site_can_neither_post_a_form_nor_read_an_answer(server):
    assert server.ask("/search", SEARCH, {"Content-Type": "text/plain"}).status == 415
    assert "Access-Control-Allow-Origin" not in server.ask("/info", headers={"Origin": "http://site.test"}).headers


def test_everything_about_the_bank_needs_the_token(indexed_bank):
    with local_server(indexed_bank, token=TOKEN) as server:
        for token in (None, TOKEN[:-1], TOKEN + "0", "é" * 32):
            stranger = Client(server.url, token)
            replies = [stranger.search("cat"), *map(stranger.ask, ["/info", "/metrics", f"/info?token={TOKEN}"])]
            assert {(reply.status, reply.headers["WWW-Authenticate"]) for reply in replies} == {(401, "Bearer")}
        assert [stranger.ask(path).status for path in ("/", "/health")] == [200, 200]
        assert stranger.ask("/openapi.json").json["paths"]["/search"]["post"]["security"] == [{"token": []}]
        assert server.ask("/search", SEARCH, {"Host": "behind-a-proxy.test"}).status == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "machine.test"])
def test_only_loopback_may_go_without_a_token(host, monkeypatch):
    with pytest.raises(SentbankError, match="SENTBANK_TOKEN"):
        read_token(host, None)
    monkeypatch.setenv("SENTBANK_TOKEN", TOKEN)
    assert read_token(host, None) == read_token("127.0.0.1", None) == TOKEN


def test_a_token_file_is_read_and_a_bad_token_is_never_repeated(tmp_path):
    (tmp_path / "good").write_text(TOKEN + "\n")
    (tmp_path / "short").write_text("hunter2")
    (tmp_path / "empty").touch()
    assert read_token("0.0.0.0", tmp_path / "good") == TOKEN
    for file in ("short", "empty", "hunter2"):
        with pytest.raises(SentbankError, match="--token-file") as error:
            read_token("127.0.0.1", tmp_path / file)
        assert "hunter2" not in str(error.value)


def test_a_mistake_is_reported_before_ray_starts(server, indexed_bank, tmp_path, monkeypatch):
    monkeypatch.setattr("sentbank.api.serving.connect", lambda address: pytest.fail("Ray was started."))
    banks.add(vectors := tmp_path / "vectors", tmp_path / "a.txt", banks.sentences(50, seed=0))
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(50, 32)).astype(np.float32))
    banks.index(vectors, vectors=str(tmp_path / "a.npy"))
    for options, message in [
        ({"bank": vectors}, "takes text"),
        ({"bank": tmp_path}, "no bank"),
        ({"version": 1}, "no index"),
        ({"port": server.port}, "already in use"),
        ({"port": 70_000}, "--port"),
        ({"max_queue": 0}, "--max-queue"),
        ({"searchers": 0}, "--searchers"),
        ({"bank": tmp_path, "host": "0.0.0.0"}, "needs a token"),
    ]:
        with pytest.raises(SentbankError, match=message):
            api.serve(**{"bank": indexed_bank, "port": 0} | options)

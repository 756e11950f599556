import csv
import io
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from sentbank import api
from sentbank.retrieve.service import batching, guard
from sentbank.retrieve.service.downloads import as_csv
from sentbank.retrieve.service.messages import MAX_BODY_BYTES, Found, Search
from tests import banks
from tests.service.support import local_server, until

QUERIES = banks.sentences(12, seed=7)


def ranked(rows):
    return [(row["query"], row["rank"], row["id"], row["text"]) for row in rows]


def test_answers_are_those_of_search(server, indexed_bank):
    reply, expected = server.search(*QUERIES, k=7), api.search(indexed_bank, QUERIES, k=7)
    found = Found.model_validate_json(reply.body, extra="forbid")
    assert ranked(reply.json["results"]) == ranked(expected.to_pylist())
    assert [row.score for row in found.results] == pytest.approx(expected["score"].to_pylist(), abs=1e-5)
    info = server.ask("/info").json
    assert (info["sentences"], info["version"]) == (3000, found.version)
    assert {row.source for row in found.results} == set(info["sources"])


def test_filters_apply_before_the_cut(server):
    found = server.found(QUERIES[0], k=20, min_chars=30, max_chars=34, sources=["corpus.txt"])
    assert len(found) == 20
    assert all(30 <= len(row["text"]) <= 34 for row in found)
    # Other scores shift a little with the cut, since sentences near it are encoded again.
    scores = [row["score"] for row in server.found(QUERIES[0], exact=True)]
    assert len(server.found(QUERIES[0], exact=True, min_score=(scores[2] + scores[3]) / 2)) == 3


@pytest.mark.parametrize("option, value", [("exact", True), ("distinct", True), ("rerank", "model")])
def test_options_are_those_of_search(server, indexed_bank, option, value):
    expected = api.search(indexed_bank, QUERIES[:3], k=30, **{option: value})
    found = server.found(*QUERIES[:3], k=30, **{option: True})
    assert ranked(found) == ranked(expected.to_pylist())
    assert [row["score"] for row in found] == pytest.approx(expected["score"].to_pylist(), abs=1e-5)


def test_waiting_requests_go_together_and_each_gets_its_own_answer(indexed_bank):
    asked = [(QUERIES[n : n + 1 + n % 3], {"k": 4}) for n in range(9)]
    asked += [(QUERIES[:2], {"k": 9}), (QUERIES[:1], {"k": 4, "min_chars": 50}), (["cat"], {"sources": ["absent"]})]
    with local_server(indexed_bank, max_queue=len(asked) + 1) as server, ThreadPoolExecutor(20) as threads:
        alone = [server.search(*queries, **options) for queries, options in asked]
        before = server.metric("sentbank_batch_queries_count")
        server.searchers.gate.clear()
        threads.submit(server.search, "cat")
        until(lambda: server.metric("sentbank_batch_queries_count") == before + 1)
        waiting = [threads.submit(server.search, *queries, **options) for queries, options in asked]
        until(lambda: server.metric("sentbank_queue_requests") == len(asked) + 1)

        refused = server.search("one too many")
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert server.ask("/health").status == 200

        server.searchers.gate.set()
        together = [future.result() for future in waiting]
        assert [reply.status for reply in together] == [200] * 11 + [422]
        for one, other in zip(alone[:-1], together[:-1], strict=True):
            assert ranked(one.json["results"]) == ranked(other.json["results"])
        assert server.metric("sentbank_batch_queries_count") == before + 1 + 4


def test_a_slow_search_holds_up_no_ordinary_one(indexed_bank):
    with local_server(indexed_bank, max_queue=1) as server, ThreadPoolExecutor() as threads:
        server.found("cat")
        assert server.slow_searchers.open_versions == []
        server.slow_searchers.gate.clear()
        slow = threads.submit(server.found, "cat", languages=["en"])
        until(lambda: server.metric("sentbank_queue_requests"))
        assert server.search("cat", languages=["de"]).status == 503
        assert len(server.found("cat")) == 10
        server.slow_searchers.gate.set()
        assert len(slow.result()) == 10
    assert server.slow_searchers.open_versions == []


def test_a_stuck_search_gets_503_and_the_server_recovers(indexed_bank, monkeypatch):
    with local_server(indexed_bank) as server:
        with monkeypatch.context() as patch:
            patch.setattr(batching, "ANSWER_SECONDS", 0.05)
            server.searchers.gate.clear()
            assert [server.search("cat").status for _ in range(2)] == [503, 503]
        server.searchers.gate.set()
        assert len(server.found("cat")) == 10
        assert server.metric("sentbank_batch_queries_count") == 2  # The one that gave up in the queue never ran.


@pytest.mark.parametrize(
    "body, status, message",
    [
        ({"queries": []}, 422, "queries"),
        ({"queries": [" \n"]}, 422, "queries.0"),
        ({"queries": "cat"}, 422, "list"),
        ({"queries": ["\ud800"]}, 422, "queries.0"),
        ({"queries": ["a" * 2001]}, 422, "2000"),
        ({"queries": ["a"] * 1001, "k": 1}, 422, "1000"),
        ({"queries": ["cat"], "k": 0}, 422, "k:"),
        ({"queries": ["cat"], "k": True}, 422, "k:"),
        ({"queries": ["cat", "dog"], "k": 501}, 422, "--max-results"),
        ({"queries": ["cat"], "min_score": float("nan")}, 422, "min_score"),
        ({"queries": ["cat"], "min_chars": 9, "max_chars": 3}, 422, "min_chars 9"),
        ({"queries": ["cat"], "sources": ["absent"]}, 422, "absent"),
        ({"queries": ["cat"], "languages": ["klingon"]}, 422, "klingon"),
        ({"queries": ["cat"], "rerank": "some/model"}, 422, "rerank"),
        ({"queries": ["cat"] * 11, "k": 1, "rerank": True}, 422, "1,100"),
        ({"queries": ["cat"], "encoder": "some/model"}, 422, "encoder"),
        ({"queries": ["cat"], "\ud800": 1}, 422, "openapi"),
        (b"{", 422, "JSON"),
        (b"", 422, "body"),
        pytest.param(b"[" * 100_000, 400, "body", id="deep"),
        pytest.param(b" " * (MAX_BODY_BYTES + 1), 413, "bytes", id="large"),
        pytest.param([b" " * 65536] * 17, 413, "bytes", id="large-in-chunks"),
    ],
)
def test_a_bad_request_gets_one_message(server, body, status, message):
    reply = server.ask("/search", json.dumps(body) if isinstance(body, dict) else body)
    assert (reply.status, list(reply.json)) == (status, ["error"])
    assert message in reply.json["error"]


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text(), max_size=3), st.dictionaries(st.sampled_from(list(Search.model_fields)), VALUES, max_size=2))
def test_no_request_makes_the_server_fail(server, queries, fields):
    assert server.ask("/search", json.dumps({"queries": queries} | fields)).status in (200, 422)


def first_line(server, request):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(request)
        return connection.makefile("rb").readline()


def test_a_request_is_refused_without_waiting_for_its_end(server, monkeypatch):
    head = b"POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    assert b" 413 " in first_line(server, head + b"Content-Length: 1000000000000\r\n\r\n")
    assert re.search(rb" 4\d\d ", first_line(server, head + b"Padding: " + b"a" * 20_000))
    monkeypatch.setattr(guard, "BODY_SECONDS", 0.05)
    assert b" 408 " in first_line(server, head + b"Content-Length: 100\r\n\r\n{")


def test_openapi_describes_the_api_and_names_no_other_host(server):
    reply = server.ask("/openapi.json")
    assert set(reply.json["paths"]) == {"/search", "/info", "/health", "/metrics"}
    assert b"://" not in reply.body
    assert b"HTTPValidationError" not in reply.body
    [example] = reply.json["components"]["schemas"]["Search"]["examples"]
    assert server.ask("/search", json.dumps(example)).status == 200
    assert [server.ask(path).status for path in ("/docs", "/redoc", "/search")] == [404, 404, 405]


def test_metrics_count_requests_and_callers_cannot_grow_them(server):
    name = 'sentbank_requests_total{path="/search",status="200"}'
    before = server.metric(name)
    server.found("cat")
    server.ask("/made-up")
    assert server.metric(name) == before + 1
    families = list(text_string_to_metric_families(server.ask("/metrics").body.decode()))
    paths = {sample.labels.get("path") for family in families for sample in family.samples}
    assert "other" in paths
    assert "/made-up" not in paths


def read_csv(data, delimiter=","):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter))


def test_csv_has_the_same_rows(server):
    header, *rows = read_csv(server.search(*QUERIES[:2], path="/search?format=csv").body)
    assert rows == [[str(row[name]) for name in header] for row in server.found(*QUERIES[:2])]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text("=+-@＝ a1'\",;\t\r\n\u00a0", max_size=8))
def test_no_cell_of_a_csv_is_a_formula(text):
    data = as_csv([{"query": 0, "rank": 1, "id": 2, "score": -0.5, "text": text, "source": text}])
    *numbers, written, _ = read_csv(data)[1]
    assert numbers == ["0", "1", "2", "-0.5"]
    assert written.replace("'", "") == text.replace("'", "")
    cells = [written, *(cell for delimiter in ";\t" for row in read_csv(data, delimiter) for cell in row)]
    assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@＝"))]

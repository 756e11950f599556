"""A server whose searchers are in this process, and a plain client for any server."""

import http.client
import json
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from sentbank import api
from sentbank.bank.store import Store
from sentbank.retrieve.service.app import create_app
from sentbank.retrieve.service.listening import answering, listen, url_of
from sentbank.retrieve.service.messages import Limits
from sentbank.retrieve.service.searching import in_this_process
from sentbank.retrieve.service.slow_lane import SlowLane
from sentbank.retrieve.service.versions import ServedBank

TOKEN = "a-token-for-the-tests-0123456789"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, url, token=None):
        self.url, self.port = url, int(url.rpartition(":")[2])
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def ask(self, path, body=None, headers=()):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, self._headers | dict(headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def search(self, *queries, path="/search", **settings):
        return self.ask(path, json.dumps({"queries": queries, **settings}))

    def found(self, *queries, **settings):
        reply = self.search(*queries, **settings)
        assert reply.status == 200, reply.body
        return reply.json["results"]

    def metric(self, name):
        lines = self.ask("/metrics").body.decode().splitlines()
        return next((float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"{name} ")), 0)


class LocalSearchers:
    """Stands where Ray Serve does. Searches wait while `gate` is shut."""

    def __init__(self, bank):
        self.bank, self.open_versions = bank, []
        self.gate = threading.Event()
        self.gate.set()

    @contextmanager
    def __call__(self, version):
        with in_this_process(lambda version: api.open_bank(self.bank, version=version), version) as call:
            self.open_versions.append(version)
            try:
                yield partial(self._call, call)
            finally:
                self.open_versions.remove(version)

    def _call(self, call, *arguments):
        self.gate.wait()
        return call(*arguments)


@contextmanager
def local_server(bank, *, token=None, version=None, max_results=1000, max_queue=64):
    searchers, slow_searchers = LocalSearchers(bank), LocalSearchers(bank)
    with (
        listen("127.0.0.1", 0) as listener,
        ServedBank(Store(bank), searchers, version) as served,
        closing(SlowLane(ServedBank(Store(bank), slow_searchers, version))) as slow_lane,
        answering(create_app(served, slow_lane, token, Limits(max_results, max_queue), 1), listener, max_queue),
    ):
        client = Client(url_of(listener), token)
        client.searchers, client.slow_searchers = searchers, slow_searchers
        try:
            yield client
        finally:
            searchers.gate.set()
            slow_searchers.gate.set()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result


@contextmanager
def steady_load(client, clients=3):
    """Every search made meanwhile must get a whole answer."""
    replies, stop = [], threading.Event()

    def keep_asking():
        while not stop.wait(0.02):
            try:
                replies.append(client.search("the cat and the dog", k=5))
            except Exception as error:
                replies.append(Reply(0, None, repr(error)))

    threads = [threading.Thread(target=keep_asking) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        until(lambda: replies)
        yield
        so_far = len(replies)
        until(lambda: len(replies) > so_far + clients)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert [reply.body for reply in replies if reply.status != 200] == []
    assert {len(reply.json["results"]) for reply in replies} == {5}

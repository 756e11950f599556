"""The functions that put a bank behind HTTP."""

from __future__ import annotations

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from sentbank.api.arguments import shard_opener
from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import open_manifest
from sentbank.bank.progress import notice
from sentbank.bank.sharing import LocalPaths
from sentbank.bank.store import Store, fingerprint
from sentbank.bank.urls import Location
from sentbank.cluster import connect, is_embedded

_HOST, _PORT, MAX_RESULTS, MAX_QUEUE = "127.0.0.1", 8000, 10_000, 256


@contextmanager
def open_service(
    bank: Location,
    *,
    host: str = _HOST,
    port: int = _PORT,
    token_file: Location | None = None,
    max_results: int = MAX_RESULTS,
    max_queue: int = MAX_QUEUE,
    searchers: int = 1,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
    replicas: int = 1,
) -> Iterator[str]:
    """Serve in the background: `with open_service(path, port=0) as url: ...`. The options are those of `serve`."""
    from sentbank.retrieve.searcher import open_searcher
    from sentbank.retrieve.service.app import create_app
    from sentbank.retrieve.service.guard import read_token
    from sentbank.retrieve.service.listening import answering, listen, url_of
    from sentbank.retrieve.service.messages import Limits
    from sentbank.retrieve.service.slow_lane import SlowLane
    from sentbank.retrieve.service.versions import ServedBank, require_servable

    counts = {"max-results": max_results, "max-queue": max_queue, "searchers": searchers}
    for option, count in counts.items():
        if count < 1:
            raise SentbankError(f"--{option} must be at least 1, not {count}.")
    token, store = read_token(host, token_file), Store(bank)
    require_servable(store, open_manifest(store, version))
    open_version = partial(open_searcher, store, shard_opener(address, workers, replicas))
    with listen(host, port) as listener:
        connect(address)
        from sentbank.retrieve.service.actors import on_serve

        url, limits = url_of(listener), Limits(max_results, max_queue)
        name = f"sentbank-{fingerprint(socket.gethostname(), url)[:12]}"
        with (
            on_serve(open_version, LocalPaths.among([store.url]), name, searchers, is_embedded=is_embedded()) as deploy,
            ServedBank(store, deploy, version) as served,
            closing(SlowLane(ServedBank(store, deploy, version))) as slow_lane,
            answering(create_app(served, slow_lane, token, limits, searchers), listener, max_queue),
        ):
            yield url


def serve(
    bank: Location,
    *,
    host: str = _HOST,
    port: int = _PORT,
    token_file: Location | None = None,
    max_results: int = MAX_RESULTS,
    max_queue: int = MAX_QUEUE,
    searchers: int = 1,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
    replicas: int = 1,
) -> None:
    """Answer searches over HTTP, with a page at `/`, until Ctrl-C or SIGTERM.

    A `host` other than loopback needs a token, from `token_file` or SENTBANK_TOKEN. New versions of the bank take over
    as they appear, unless `version` is given. `max_results` bounds k times the queries of a request, and `max_queue`
    the requests in hand. `searchers` is the number of Ray Serve replicas, each of which holds the whole index:
    itself, or in shard actors of its own if `workers`, `replicas` or a cluster call for them, as in `open_bank`.
    """
    with open_service(**locals()) as url, suppress(KeyboardInterrupt), _sigterm_interrupts():
        notice(f"Serving {Store(bank).url} at {url} (Ctrl-C stops it)")
        threading.Event().wait()


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """Being told to stop is how a server's work ends. Ray's own handler would report a failure."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)

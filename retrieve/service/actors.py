"""Searchers as replicas of a Ray Serve deployment.

Serve's HTTP proxy is not used. It reads a body of any size before an application can refuse it, shares a port that is
taken without a word, and listens wherever the cluster's first application asked.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from ray import serve

from sentbank.bank.errors import SentbankError
from sentbank.bank.sharing import LocalPaths
from sentbank.retrieve.searcher import Searcher
from sentbank.retrieve.service.batching import ANSWER_SECONDS
from sentbank.retrieve.service.messages import Refusal
from sentbank.retrieve.service.searching import PROBE, HeldSearcher, find
from sentbank.retrieve.service.versions import Call, Deploy

OpenVersion = Callable[[int], AbstractContextManager[Searcher]]
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}


@contextmanager
def on_serve(
    open_version: OpenVersion, paths: LocalPaths, name: str, searchers: int, *, is_embedded: bool
) -> Iterator[Deploy]:
    """Ray must be connected. `name` is this server's alone, so applications that bear it were left by a crash."""
    logging.getLogger("ray.serve").addFilter(_is_error)
    serve.start(proxy_location="Disabled", logging_config=_LOGGING)  # If Serve is running, this changes nothing.
    for application in serve.status().applications:
        if application.startswith(f"{name}-"):
            serve.delete(application)
    try:
        yield partial(_deploy, partial(_open_if_visible, paths, open_version), name, searchers)
    finally:
        # Left running without a proxy, Serve would give the cluster's next application none.
        if not (is_embedded or (status := serve.status()).applications or status.proxies):
            serve.shutdown()


def _open_if_visible(paths: LocalPaths, open_version: OpenVersion, version: int) -> AbstractContextManager[Searcher]:
    paths.require_visible()
    return open_version(version)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def _deploy(open_version: OpenVersion, name: str, searchers: int, version: int) -> Iterator[Call]:
    deployment = serve.deployment(
        _Replica,
        name="searcher",
        num_replicas=searchers,
        # Like shard actors they reserve no CPU, so a new version's replicas never wait for the old one's.
        # Ray then gives FAISS one thread, which is fastest for batches this small.
        ray_actor_options={"num_cpus": 0},
        # The batcher limits the load. A replica that turned calls away would only add Serve's back-off to them.
        max_ongoing_requests=4 * searchers + 4,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.05,
        logging_config=_LOGGING,
    )
    name = f"{name}-{version}-{secrets.token_hex(4)}"
    application = deployment.bind(partial(open_version, version))
    try:
        [handle] = serve.run_many([serve.RunTarget(application, name=name, route_prefix=None)])
        yield partial(_call, handle.options(_by_reference=True))  # As actor calls, not through the confined port.
    finally:
        serve.delete(name)


def _call(handle: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    response = handle.call.remote(function, *arguments)
    try:
        result = response.result(timeout_s=ANSWER_SECONDS)
    except TimeoutError:
        response.cancel()
        raise TimeoutError(f"A searcher took more than {ANSWER_SECONDS} seconds.") from None
    if isinstance(result, Exception):
        raise result
    return result


def _confine_replica() -> None:
    """Once its constructor returns, a replica opens a gRPC port on every interface, and Serve has no setting for it.

    Calls reach these replicas as actor calls, so the port can be on loopback even on a cluster.
    """
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, "127.0.0.1:0")


class _Replica:
    def __init__(self, open_searcher: Callable[[], AbstractContextManager[Searcher]]) -> None:
        _confine_replica()
        self._held = HeldSearcher(open_searcher)
        self._thread = ThreadPoolExecutor(1)
        # Serve sends nothing until this has loaded the shards. Raising would only make it try again and again.
        with suppress(SentbankError, OSError):
            self._thread.submit(self._held.call, find, [PROBE]).result()

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Errors meant for people are returned, which keeps Ray's traceback off them."""
        try:
            return await asyncio.wrap_future(self._thread.submit(self._held.call, function, *arguments))
        except (Refusal, SentbankError, OSError) as error:
            return error

    def __del__(self) -> None:
        self._held.close()

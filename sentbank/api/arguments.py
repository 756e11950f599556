"""Turning the arguments that several functions share into what the stages take."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING

from sentbank.bank.errors import SentbankError
from sentbank.bank.threads import own_threads
from sentbank.bank.urls import Location
from sentbank.bank.workers import OnDemand, Workers
from sentbank.cluster import connect, is_connected, is_embedded

if TYPE_CHECKING:
    from sentbank.retrieve.shards import OpenShards


def strings(values: Location | Sequence[Location]) -> list[str]:
    return [os.fspath(value) for value in ([values] if isinstance(values, str | os.PathLike) else values)]


def wants_ray(address: str | None, workers: int | None) -> bool:
    """Whether Ray was asked for, even for a job that would be over before it had started."""
    return workers is not None or bool(address or os.environ.get("RAY_ADDRESS"))


@contextmanager
def worker_pool(address: str | None, limit: int | None, *reads: Location | None) -> Iterator[Workers]:
    """Ray's actors. A job that never uses them does not even import Ray."""
    _require_positive(workers=limit)
    with ExitStack() as held:

        @cache
        def pool() -> Workers:
            from sentbank.bank.actors import RayWorkers

            paths = [os.fspath(url) for url in reads if url]
            return held.enter_context(RayWorkers(partial(connect, address), limit, paths))

        yield OnDemand(pool)


def upkeep_workers(address: str | None, bank: Location) -> AbstractContextManager[Workers]:
    """Upkeep mostly reads and writes files, which one machine does as fast in threads as on Ray."""
    if wants_ray(address, None) or (is_connected() and not is_embedded()):
        return worker_pool(address, None, bank)
    return nullcontext(own_threads())


def shard_opener(address: str | None, workers: int | None, replicas: int = 1) -> OpenShards:
    """On one machine FAISS's own threads beat actors, and starting Ray takes longer than most searches."""
    _require_positive(workers=workers, replicas=replicas)
    if replicas == 1 and not wants_ray(address, workers):
        from sentbank.retrieve.shards import in_process

        return in_process
    from sentbank.retrieve.actors import on_actors

    return partial(on_actors, partial(connect, address), workers, replicas)


def _require_positive(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise SentbankError(f"The number of {name} must be at least 1, not {count}.")

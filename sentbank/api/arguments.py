"""Turning the arguments that several functions share into what the stages take."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from sentbank.bank.errors import SentbankError
from sentbank.bank.threads import own_threads
from sentbank.bank.urls import Location
from sentbank.bank.workers import Workers
from sentbank.cluster import connect, is_connected, is_embedded

if TYPE_CHECKING:
    from sentbank.bank.actors import RayWorkers
    from sentbank.retrieve.shards import OpenShards


def strings(values: Location | Sequence[Location]) -> list[str]:
    return [os.fspath(value) for value in ([values] if isinstance(values, str | os.PathLike) else values)]


def wants_ray(address: str | None, workers: int | None) -> bool:
    """Whether Ray was asked for, even for a job that would be over before it had started."""
    return workers is not None or bool(address or os.environ.get("RAY_ADDRESS"))


def worker_pool(address: str | None, limit: int | None, *reads: Location | None) -> RayWorkers:
    from sentbank.bank.actors import RayWorkers

    return RayWorkers(partial(connect, address), limit, [os.fspath(url) for url in reads if url])


def upkeep_workers(address: str | None, bank: Location) -> AbstractContextManager[Workers]:
    """Upkeep mostly reads and writes files, which one machine does as fast in threads as on Ray."""
    if wants_ray(address, None) or (is_connected() and not is_embedded()):
        return worker_pool(address, None, bank)
    return nullcontext(own_threads())


def shard_opener(address: str | None, workers: int | None, replicas: int = 1) -> OpenShards:
    """On one machine FAISS's own threads beat actors, and starting Ray takes longer than most searches."""
    for name, count in (("workers", workers), ("replicas", replicas)):
        if count is not None and count < 1:
            raise SentbankError(f"The number of {name} must be at least 1, not {count}.")
    if replicas == 1 and not wants_ray(address, workers):
        from sentbank.retrieve.shards import in_process

        return in_process
    from sentbank.retrieve.actors import on_actors

    return partial(on_actors, partial(connect, address), workers, replicas)

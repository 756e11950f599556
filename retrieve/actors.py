"""Shards held by Ray actors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from threadpoolctl import threadpool_limits

from sentbank.bank.actors import own_errors
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Blob, Store
from sentbank.index.generation import ShardFiles
from sentbank.retrieve.shards import LoadedShards, Shards


class _RemoteShards:
    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def call(self, method: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        by_actor: dict[Any, dict[int, tuple[Any, ...]]] = defaultdict(dict)
        for number, values in arguments.items():
            by_actor[self._actors[number % len(self._actors)]][number] = values
        with own_errors():
            answers = ray.get([actor.call.remote(method, share) for actor, share in by_actor.items()])
        return {number: result for answer in answers for number, result in answer.items()}


@contextmanager
def on_actors(
    connect: Callable[[], object], limit: int | None, store: Store, codebook: Blob, files: Sequence[ShardFiles]
) -> Iterator[Shards]:
    """An actor for each shard, as far as the cluster has CPUs.

    The actors reserve no CPU, so they can never keep a build or a training job waiting, nor wait for one.
    """
    if limit is not None and limit < 1:
        raise SentbankError(f"The number of workers must be at least 1, not {limit}.")
    connect()
    cpus = max(1, int(ray.cluster_resources().get("CPU", 1)))
    count = max(1, min(len(files), limit or cpus))
    smallest_node = min((node["Resources"]["CPU"] for node in ray.nodes() if node["Resources"].get("CPU")), default=1)
    threads = max(1, min(cpus // count, int(smallest_node)))
    holder = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=3, scheduling_strategy="SPREAD")(_Holder)
    actors = [holder.remote(store, codebook, files, threads) for _ in range(count)]
    try:
        yield _RemoteShards(actors)
    finally:
        for actor in actors:
            ray.kill(actor)


class _Holder:
    def __init__(self, store: Store, codebook: Blob, files: Sequence[ShardFiles], threads: int) -> None:
        self._shards = LoadedShards(store, codebook, files)
        threadpool_limits(threads)

    def call(self, method: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        return self._shards.call(method, arguments)

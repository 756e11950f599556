"""Calling a generation's shards, wherever they are loaded."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from sentbank.bank.store import Blob, Store
from sentbank.index.generation import ShardFiles
from sentbank.index.shard import Shard


class Shards(Protocol):
    def call(self, method: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Run a method of `Shard` on each numbered shard with its own arguments, from any thread.

        The answers are in the order of the arguments. All shards answer, or this raises.
        """


OpenShards = Callable[[Store, Blob, Sequence[ShardFiles]], AbstractContextManager[Shards]]


class LoadedShards:
    """Shards in this process, each loaded when it is first called. FAISS spreads a scan over the cores."""

    def __init__(self, store: Store, codebook: Blob, files: Sequence[ShardFiles]) -> None:
        self._store, self._codebook, self._files = store, codebook, files
        self._loaded: dict[int, Shard] = {}
        self._loading = threading.Lock()

    def call(self, method: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        with self._loading:
            for number in arguments.keys() - self._loaded.keys():
                self._loaded[number] = Shard(self._store, self._codebook, self._files[number])
        return {number: method(self._loaded[number], *values) for number, values in arguments.items()}


def in_process(store: Store, codebook: Blob, files: Sequence[ShardFiles]) -> AbstractContextManager[Shards]:
    return nullcontext(LoadedShards(store, codebook, files))

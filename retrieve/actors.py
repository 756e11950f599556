"""Shards held by Ray actors. An actor that dies is replaced, and meanwhile its replica answers, if it has one."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from threadpoolctl import threadpool_limits

from sentbank.bank.actors import LOST, own_errors
from sentbank.bank.errors import SentbankError
from sentbank.bank.nodes import node_groups, possible, present_nodes
from sentbank.bank.sharing import LocalPaths
from sentbank.bank.store import Blob, Store
from sentbank.index.generation import ShardFiles
from sentbank.retrieve.placement import Holding, Node, place
from sentbank.retrieve.shards import LoadedShards, Shards

_MAX_DEATHS_IN_A_CALL = 4
_START_SECONDS = 900
# All that is counted on of a node that an autoscaler has yet to add.
_BYTES_A_CPU_TO_COME = 2 << 30


class _Holder:
    def __init__(
        self, store: Store, paths: LocalPaths, codebook: Blob, files: Sequence[ShardFiles], threads: int
    ) -> None:
        self._require_visible = cache(paths.require_visible)
        self._shards = LoadedShards(store, codebook, files)
        threadpool_limits(threads)

    def call(self, method: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        self._require_visible()
        return self._shards.call(method, arguments)


@dataclass
class _Replica:
    node: Node
    actor: Any
    started: Any  # Object references, each ready once the actor has got that far, or has died.
    loaded: Any
    is_ready: bool = False


class _Team:
    """The replicas of one holding."""

    def __init__(self, holding: Holding, start: Callable[[Holding, Node], _Replica]) -> None:
        self.shards = holding.shards
        self._start = partial(start, holding)
        self._lock = threading.Lock()
        self.replicas = [self._start(node) for node in holding.nodes]

    def choose(self) -> _Replica:
        """The ready replicas take turns. If none is ready, this waits for one."""
        with self._lock:
            for replica in self.replicas:
                replica.is_ready = replica.is_ready or bool(ray.wait([replica.loaded], timeout=0)[0])
            if not any(replica.is_ready for replica in self.replicas):
                self._wait_for_one()
            place = next(place for place, replica in enumerate(self.replicas) if replica.is_ready)
            self.replicas.append(self.replicas.pop(place))
            return self.replicas[-1]

    def replace(self, dead: _Replica) -> None:
        with self._lock:
            ray.kill(dead.actor)  # It may only be out of reach.
            self.replicas = [self._start(dead.node) if replica is dead else replica for replica in self.replicas]

    def _wait_for_one(self) -> None:
        if not ray.wait([replica.started for replica in self.replicas], timeout=_START_SECONDS)[0]:
            raise SentbankError(
                f"Ray found no room for a shard actor in {_START_SECONDS} s. Other jobs hold the nodes' memory: "
                "wait for them, or add nodes."
            )
        [loaded], _ = ray.wait([replica.loaded for replica in self.replicas])
        next(replica for replica in self.replicas if replica.loaded == loaded).is_ready = True


class _RemoteShards:
    def __init__(self, teams: list[_Team]) -> None:
        self._teams = teams

    @property
    def _actors(self) -> list[Any]:
        return [replica.actor for team in self._teams for replica in team.replicas]

    def call(self, method: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        def ask(team: _Team) -> tuple[_Replica, Any]:
            replica = team.choose()
            share = {number: arguments[number] for number in team.shards if number in arguments}
            return replica, replica.actor.call.remote(method, share)

        asked = {team: ask(team) for team in self._teams if not arguments.keys().isdisjoint(team.shards)}
        answers: dict[int, Any] = {}
        for team, (replica, answer) in asked.items():
            for deaths_left in reversed(range(_MAX_DEATHS_IN_A_CALL + len(team.replicas))):
                with own_errors():
                    try:
                        answers |= ray.get(answer)
                        break
                    except LOST:
                        team.replace(replica)
                        if not deaths_left:
                            raise
                replica, answer = ask(team)
        return {number: answers[number] for number in arguments}


def _holdings(sizes: list[int], limit: int | None, replicas: int) -> list[Holding]:
    nodes = [
        Node(node["NodeID"], int(node["Resources"].get("memory", 0)), max(1, int(node["Resources"]["CPU"])))
        for node in present_nodes()
        if node["Resources"].get("CPU")
    ]
    with suppress(SentbankError):
        return place(sizes, nodes, limit, replicas)
    # An actor that asks for a node which is not there goes wherever there is room, or makes an autoscaler add some.
    to_come = [Node(ray.NodeID.from_random().hex(), cpus * _BYTES_A_CPU_TO_COME, cpus) for cpus in possible("CPU")]
    return place(sizes, [node for node in to_come if node.cpus] if node_groups() else nodes, limit, replicas)


@contextmanager
def on_actors(
    connect: Callable[[], object],
    limit: int | None,
    replicas: int,
    store: Store,
    codebook: Blob,
    files: Sequence[ShardFiles],
) -> Iterator[Shards]:
    """At most `limit` actors hold the shards between them, `replicas` times over.

    They reserve memory but no CPU, so they can never keep a build or a training job from its cores, nor wait for one.
    """
    connect()
    holdings = _holdings([shard.scan.size for shard in files], limit, replicas)
    paths = LocalPaths.among([store.url])
    # One replica of a holding works at a time, so replicas do not divide a node's CPUs further.
    busy = Counter(node for holding in holdings for node in set(holding.nodes))
    holder = ray.remote(num_cpus=0)(_Holder)

    def start(holding: Holding, node: Node) -> _Replica:
        near = NodeAffinitySchedulingStrategy(node.id, soft=True, _spill_on_unavailable=True)
        placed = holder.options(memory=holding.memory, scheduling_strategy=near)
        actor = placed.remote(store, paths, codebook, files, max(1, node.cpus // busy[node]))
        started = actor.call.remote(bool, {})
        return _Replica(node, actor, started, actor.call.remote(bool, dict.fromkeys(holding.shards, ())))

    shards = _RemoteShards([_Team(holding, start) for holding in holdings])
    try:
        yield shards
    finally:
        for actor in shards._actors:
            ray.kill(actor)

"""A pool of Ray actors that runs units of work. It spreads onto nodes that join, and outlives those that leave."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple

import ray

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.nodes import node_groups, possible, present, present_nodes, require_cpus
from sentbank.bank.progress import notice
from sentbank.bank.sharing import LocalPaths
from sentbank.bank.usage import meter
from sentbank.bank.workers import Result, Staged, Unit

# When one unit fails, Ray would print a traceback for each of the others that were under way.
os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")

_RETRIES = 3
_MAX_UNITS_A_GPU = 16
_POLL_SECONDS = 2
_PATIENCE_SECONDS = 60
LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.LocalRayletDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ActorUnschedulableError,
)


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise what a Ray worker raised for the user to read, without Ray's traceback around it."""
    try:
        yield
    except LOST as error:
        raise SentbankError(
            f"A Ray worker kept dying ({first_line(getattr(error, 'cause', None) or error)}). "
            "Finished work is kept: check the nodes' memory and that they have sentbank, then run the command again."
        ) from error
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, SentbankError | OSError):
            raise error.cause from None
        raise


class _Timed(NamedTuple):
    result: Any
    seconds: float
    cpu_seconds: float


class _Worker:
    """Lives for the whole job, so whatever a function caches in its process (an encoder, say) is loaded once."""

    def __init__(self, has_gpu: bool) -> None:
        if not has_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray hides none, so every core's actor would open the first.

    def run(self, function: Callable[[Unit], Result], unit: Unit) -> _Timed:
        started, cpu_started = time.monotonic(), time.process_time()
        return _Timed(function(unit), time.monotonic() - started, time.process_time() - cpu_started)


def _all_on_the_actor(function: Callable[[Unit], Result]) -> Callable[[Any, Unit], Any]:
    shared = ray.put(function)
    return lambda actor, unit: actor.run.remote(shared, unit)


def _fed_by_tasks(stages: Staged[Unit, Result], paths: LocalPaths) -> Callable[[Any, Unit], Any]:
    """What the steps hand on goes through the object store, never through the driver."""
    feed, compute, finish = map(ray.put, (stages.feed, stages.compute, stages.finish))
    before, after = (ray.remote(num_cpus=1, max_retries=_RETRIES)(task).remote for task in (_feed, _finish))
    return lambda actor, unit: after(paths, finish, unit, actor.run.remote(compute, before(paths, feed, unit)))


def _feed(paths: LocalPaths, feed: Callable[[Unit], Any], unit: Unit) -> Any:
    paths.require_visible()
    return feed(unit)


def _finish(paths: LocalPaths, finish: Callable[[Unit, Any], Any], unit: Unit, computed: _Timed) -> _Timed:
    paths.require_visible()
    return computed._replace(result=finish(unit, computed.result))


class RayWorkers:
    """One actor per CPU, or per GPU. `connect` starts or joins Ray, and is not called until there is work.

    `reads` are the paths and URLs that the units use.
    """

    def __init__(self, connect: Callable[[], object], limit: int | None = None, reads: Sequence[str] = ()) -> None:
        self._connect = connect
        self._limit = limit
        self._reads = reads
        self._pool = _Pool(on_gpus=False)

    def __enter__(self) -> "RayWorkers":
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.release(self._pool.actors)

    def width(self, *, gpu: bool = False) -> int:
        return self._width("GPU" if self._use_gpus(gpu) else "CPU")

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        if not units:
            return
        # Idle actors hold their CPUs, which would leave none for a pool of the other kind.
        if self._use_gpus(gpu) != self._pool.on_gpus:
            self._pool.release(self._pool.actors)
            self._pool = _Pool(not self._pool.on_gpus)
        require_cpus()
        paths, width = LocalPaths.among(self._reads), self._width(self._pool.resource)
        if self._pool.on_gpus and isinstance(function, Staged):
            submit, depth = _fed_by_tasks(function, paths), _depth(function, min(width, len(units)))
        else:
            submit, depth = _all_on_the_actor(function), 1
        try:
            yield from _Pass(self._pool, units, submit, depth, paths).results(self._limit or len(units))
        finally:
            # Actors that found no room would keep an autoscaler adding nodes.
            self._pool.release([actor for actor in self._pool.actors[width:] if actor not in self._pool.started])

    def _width(self, resource: str) -> int:
        available = max(1, sum(possible(resource)))
        return min(available, self._limit or available)

    def _use_gpus(self, wanted: bool) -> bool:
        self._connect()
        return wanted and sum(possible("GPU")) > 0


def _depth(stages: Staged[Unit, Result], gpus: int) -> int:
    """Units under way for each GPU: enough for its share of the CPUs, too few to make the object store spill."""
    stores = [node["Resources"].get("object_store_memory", 0) for node in present_nodes()]
    room = int(min(stores) * max(len(stores), sum(map(bool, possible("GPU"))))) // (2 * stages.bytes_in_transit * gpus)
    return max(1, min(sum(possible("CPU")) // gpus + 2, room, _MAX_UNITS_A_GPU))


class _Pool:
    """Actors are not restarted: on a full cluster a restart would wait for ever, and its unit with it."""

    def __init__(self, on_gpus: bool) -> None:
        self.on_gpus = on_gpus
        self.resource = "GPU" if on_gpus else "CPU"
        self.actors: list[Any] = []
        self.started: set[Any] = set()

    def add(self) -> Any:
        # A GPU's actor reserves no CPU, so the tasks that feed it always find one.
        worker = ray.remote(num_cpus=int(not self.on_gpus), num_gpus=int(self.on_gpus))(_Worker)
        self.actors.append(worker.remote(self.on_gpus))
        return self.actors[-1]

    def welcome(self, actor: Any) -> None:
        self.started.add(actor)
        meter().hold(len(self.started), on_gpus=self.on_gpus)

    def release(self, actors: Sequence[Any]) -> None:
        # The newest first, so that none that was waiting starts in the place of another.
        for actor in reversed(list(actors)):
            self.actors.remove(actor)
            self.started.discard(actor)
            ray.kill(actor)
        meter().hold(len(self.started), on_gpus=self.on_gpus)


class _Pass(Generic[Unit]):
    """One function over some units."""

    def __init__(
        self, pool: _Pool, units: Sequence[Unit], submit: Callable[[Any, Unit], Any], depth: int, paths: LocalPaths
    ) -> None:
        self._pool, self._units, self._submit, self._depth, self._paths = pool, units, submit, depth, paths
        self._waiting = deque(range(len(units)))
        self._unfinished = len(units)
        # Each call's actor, and its unit unless it is a greeting.
        self._running: dict[Any, tuple[Any, int | None]] = {}
        self._free: deque[Any] = deque()  # An actor once for each further unit that it may take.
        self._deaths: Counter[int | None] = Counter()
        self._asks_for_more = not node_groups()
        self._room, self._most_actors, self._looked_at = 0, 1, float("-inf")
        self._waiting_since = time.monotonic()

    def results(self, limit: int) -> Iterator[tuple[int, Any]]:
        for actor in self._pool.actors:
            self._greet(actor)
        while self._unfinished:
            self._look_around()
            # One actor more than there is room for tells an autoscaler that another node would be used.
            spare = self._asks_for_more and len(self._pool.started) >= self._room
            for _ in range(min(limit, self._unfinished, self._room + spare) - len(self._pool.actors)):
                self._greet(self._pool.add())
            self._most_actors = max(self._most_actors, len(self._pool.actors))
            while self._waiting and self._free:
                actor, position = self._free.popleft(), self._waiting.popleft()
                self._running[self._submit(actor, self._units[position])] = (actor, position)
            meter().charge(queue=len(self._waiting))
            for call in ray.wait(list(self._running), timeout=_POLL_SECONDS)[0]:
                with own_errors():
                    yield from self._collect(call)

    def _greet(self, actor: Any) -> None:
        """An actor gets work only once it has answered, so one that the cluster cannot place holds nothing up."""
        self._running[actor.run.remote(LocalPaths.require_visible, self._paths)] = (actor, None)

    def _look_around(self) -> None:
        now = time.monotonic()
        if now < self._looked_at + _POLL_SECONDS:
            return
        self._room, self._looked_at = sum(possible(self._pool.resource)), now
        if self._pool.started:
            self._waiting_since = now
        elif now > self._waiting_since + _PATIENCE_SECONDS:
            if not self._room:
                raise SentbankError(
                    f"The Ray cluster has lost its last {self._pool.resource}. Finished work is kept: "
                    "add a node, then run the command again."
                )
            notice(
                f"Still waiting for a {self._pool.resource}. Ray has {sum(present(self._pool.resource))}, "
                "which other jobs hold, or its nodes are starting."
            )
            self._waiting_since = now

    def _collect(self, call: Any) -> list[tuple[int, Any]]:
        actor, position = self._running.pop(call)
        try:
            timed = ray.get(call)
        except LOST:
            self._bury(actor, position)
            # A node takes many actors with it, but only so many in a row are chance.
            if self._deaths[position] > _RETRIES * (self._most_actors if position is None else 1):
                raise
            return []
        if position is None:
            self._pool.welcome(actor)
            self._free.extend([actor] * self._depth)
            return []
        self._deaths[None] = 0
        self._unfinished -= 1
        self._free.append(actor)
        meter().charge(busy=timed.seconds, computing=timed.cpu_seconds)
        return [(position, timed.result)]

    def _bury(self, actor: Any, position: int | None) -> None:
        """Its units go to the front of the queue."""
        self._deaths[position] += 1
        lost = [self._running.pop(call)[1] for call, (holder, _) in list(self._running.items()) if holder is actor]
        self._waiting.extendleft(unit for unit in (*lost, position) if unit is not None)
        self._pool.release([actor])
        # Idle actors may have died with it, and must not each fail the same unit in turn.
        busy = {holder for holder, _ in self._running.values()}
        for idle in set(self._free) - busy - {actor}:
            self._greet(idle)
        self._free = deque(other for other in self._free if other in busy)

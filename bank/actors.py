"""A pool of Ray actors that runs units of work."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from sentbank.bank.errors import SentbankError
from sentbank.bank.workers import Result, Staged, Unit

# When one unit fails, Ray would print a traceback for each of the others that were under way.
os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")

_RETRIES = 3
_MAX_UNITS_A_GPU = 16


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise what a Ray worker raised for the user to read, without Ray's traceback around it."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, SentbankError | OSError):
            raise error.cause from None
        raise
    except (ray.exceptions.RayActorError, ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
        raise SentbankError(
            f"A Ray worker kept dying ({str(error).splitlines()[0]}). "
            "Finished work is kept: check memory on the nodes, then run the same command again."
        ) from error


class _Worker:
    """Lives for the whole job, so whatever a function caches in its process (an encoder, say) is loaded once."""

    def __init__(self, has_gpu: bool) -> None:
        if not has_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray hides none, so every core's actor would open the first.

    def run(self, function: Callable[[Unit], Result], unit: Unit) -> Result:
        return function(unit)


def _all_on_the_actor(function: Callable[[Unit], Result]) -> Callable[[Any, Unit], Any]:
    shared = ray.put(function)
    return lambda actor, unit: actor.run.remote(shared, unit)


def _fed_by_tasks(stages: Staged[Unit, Result]) -> Callable[[Any, Unit], Any]:
    """What the steps hand on goes through the object store, never through the driver."""
    feed, compute, finish = map(ray.put, (stages.feed, stages.compute, stages.finish))
    task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)
    return lambda actor, unit: task.remote(finish, unit, actor.run.remote(compute, task.remote(feed, unit)))


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)


class RayWorkers:
    """One actor per CPU, or per GPU. `connect` starts or joins Ray, and is not called until there is work."""

    def __init__(self, connect: Callable[[], object], limit: int | None = None) -> None:
        if limit is not None and limit < 1:
            raise SentbankError(f"The number of workers must be at least 1, not {limit}.")
        self._connect = connect
        self._limit = limit
        self._actors: list[Any] = []
        self._on_gpus = False

    def __enter__(self) -> "RayWorkers":
        return self

    def __exit__(self, *error: object) -> None:
        self._release()

    def width(self, *, gpu: bool = False) -> int:
        available = max(1, self._count("GPU" if self._use_gpus(gpu) else "CPU"))
        return min(available, self._limit or available)

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        if not units:
            return
        actors = self._pool(min(len(units), self.width(gpu=gpu)), self._use_gpus(gpu))
        if self._on_gpus and isinstance(function, Staged):
            submit, depth = _fed_by_tasks(function), self._depth(function, len(actors))
        else:
            submit, depth = _all_on_the_actor(function), 1
        waiting = deque(enumerate(units))
        running: dict[Any, tuple[Any, int | None]] = {}
        # An actor gets work only once it has answered, so one that the cluster cannot place holds nothing up.
        for actor in actors * depth:
            running[actor.run.remote(bool, None)] = (actor, None)
        unfinished = len(units)
        while unfinished:
            [finished], _ = ray.wait(list(running))
            actor, position = running.pop(finished)
            with own_errors():
                result = ray.get(finished)
            if waiting:
                following, unit = waiting.popleft()
                running[submit(actor, unit)] = (actor, following)
            if position is not None:
                unfinished -= 1
                yield position, result

    def _depth(self, stages: Staged[Unit, Result], gpus: int) -> int:
        """Units under way for each GPU: enough for its share of the CPUs, too few to make the object store spill."""
        stores = [node["Resources"].get("object_store_memory", 0) for node in ray.nodes() if node["Alive"]]
        room = int(min(stores) * len(stores)) // (2 * stages.bytes_in_transit * gpus)
        return max(1, min(self._count("CPU") // gpus + 2, room, _MAX_UNITS_A_GPU))

    def _count(self, resource: str) -> int:
        self._connect()
        return int(ray.cluster_resources().get(resource, 0))

    def _use_gpus(self, wanted: bool) -> bool:
        return wanted and self._count("GPU") > 0

    def _pool(self, size: int, on_gpus: bool) -> list[Any]:
        # Idle actors hold their CPUs, which would leave none for a pool of the other kind.
        if on_gpus != self._on_gpus:
            self._release()
            self._on_gpus = on_gpus
        # A GPU's actor reserves no CPU, so the tasks that feed it always find one.
        resources = {"num_cpus": int(not on_gpus), "num_gpus": int(on_gpus)}
        worker = ray.remote(**resources, max_restarts=-1, max_task_retries=_RETRIES)(_Worker)
        self._actors += [worker.remote(on_gpus) for _ in range(size - len(self._actors))]
        return self._actors[:size]

    def _release(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())

"""This process's own threads: how many it may use, and workers for a job that would be over before Ray had started."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from threadpoolctl import threadpool_limits

from sentbank.bank.workers import Result, Unit

# The work holds the interpreter's lock too often for more.
MAX_THREADS = 8


def cpu_threads() -> int:
    """Ray sets OMP_NUM_THREADS to an actor's CPUs."""
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or pa.cpu_count())


@dataclass(frozen=True)
class InThreads:
    threads: int

    def width(self, *, gpu: bool = False) -> int:
        return self.threads

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        # Sums come out as on a Ray actor, whose BLAS has one thread, only if it has one here too.
        if gpu:  # Such a unit runs a model, which takes the card or every core by itself.
            with threadpool_limits(1, "blas"):
                yield from enumerate(map(function, units))
            return
        one_thread = partial(threadpool_limits, 1, "openmp")  # That limit belongs to the thread that sets it.
        with threadpool_limits(1), ThreadPoolExecutor(self.threads, initializer=one_thread) as pool:
            # A lone unit may be a long one, and only the main thread can be interrupted.
            yield from enumerate(pool.map(function, units) if len(units) > 1 else map(function, units))


def own_threads() -> InThreads:
    return InThreads(min(cpu_threads(), MAX_THREADS))

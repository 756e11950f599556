"""Workers for a job that would be over before Ray had started and stopped."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from sentbank.bank.workers import Result, Unit


@dataclass(frozen=True)
class InThreads:
    threads: int

    def width(self, *, gpu: bool = False) -> int:
        return self.threads

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        with threadpool_limits(1), ThreadPoolExecutor(self.threads) as pool:
            # A lone unit may be a long one, and only the main thread can be interrupted.
            yield from enumerate(pool.map(function, units) if len(units) > 1 else map(function, units))

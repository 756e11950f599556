"""Workers for a job that would be over before Ray had started and stopped."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from sentbank.bank.workers import Result, Unit

# About half of ingest holds the interpreter's lock, so more threads would only take more memory.
_THREADS = 2


class InThreads:
    def width(self, *, gpu: bool = False) -> int:
        return _THREADS

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        with ThreadPoolExecutor(_THREADS) as pool:
            # A lone unit may be a long one, and only the main thread can be interrupted.
            yield from enumerate(pool.map(function, units) if len(units) > 1 else map(function, units))

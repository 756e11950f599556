"""Working on several batches at once, so that no core or actor idles while another batch is merged or written."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from sentbank.bank.threads import cpu_threads

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_lanes(function: Callable[[Item], Result], items: Iterable[Item], lanes: int) -> Iterator[Result]:
    """Like `map`, on threads that share out the cores. It reads only one item more than there are lanes ahead."""
    items = iter(items)
    first = list(islice(items, lanes))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return
    threads = max(1, cpu_threads() // len(first))
    # OpenMP's limit belongs to the thread that sets it. That of NumPy's BLAS is the whole process's.
    with (
        _libraries().select(threading_layer="pthreads").limit(limits=threads),
        ThreadPoolExecutor(
            len(first), initializer=lambda: _libraries().limit(limits=threads, user_api="openmp")
        ) as pool,
    ):
        running: deque[Future[Result]] = deque()
        for item in chain(first, items):
            running.append(pool.submit(function, item))
            if len(running) > len(first):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()

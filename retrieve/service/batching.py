"""Running waiting requests as one search.

Nothing waits for company: a request that finds a searcher idle starts at once. Those that arrive while every searcher
is busy go together when one comes free, so batches grow with the load.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from sentbank.retrieve.service.messages import Limits, Refusal, Search

ANSWER_SECONDS = 30
# The fields of a `Found`. Checking each row against the model would cost as much as finding it.
Answer = dict[str, Any]


@dataclass(frozen=True)
class _Waiting:
    search: Search
    settings: str
    results: int
    answer: asyncio.Future[Answer]


class Batcher:
    """`run` blocks while it answers searches with equal settings. At most `width` calls of it run at once."""

    def __init__(self, run: Callable[[list[Search]], list[Answer]], limits: Limits, width: int) -> None:
        self._run, self._limits, self._width = run, limits, width
        self._threads = ThreadPoolExecutor(width, "sentbank-batch")
        self._waiting: list[_Waiting] = []
        self._running: set[asyncio.Task[None]] = set()
        self.in_hand = 0

    async def search(self, search: Search) -> Answer:
        limits, results = self._limits, search.results
        if results > limits.max_results:
            raise Refusal(
                422,
                f"These queries need {results:,} neighbours in all, and the limit is {limits.max_results:,}. "
                "Ask for less, or start the server with a higher --max-results.",
            )
        if self.in_hand >= limits.max_queue:
            raise Refusal(503, f"The queue of {limits.max_queue:,} requests is full. Try again shortly.")
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(search, search.settings, results, answer))
        self.in_hand += 1
        if len(self._running) < self._width:
            self._running.add(asyncio.create_task(self._work()))
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await answer
        except TimeoutError:
            self._waiting = [waiting for waiting in self._waiting if not waiting.answer.done()]
            raise Refusal(503, f"There was no answer within {ANSWER_SECONDS} seconds. Try again later.") from None
        finally:
            self.in_hand -= 1

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := self._next_batch():
            try:
                answers = await loop.run_in_executor(self._threads, self._run, [waiting.search for waiting in batch])
                for waiting, answer in zip(batch, answers, strict=True):
                    if not waiting.answer.done():
                        waiting.answer.set_result(answer)
            except Exception as error:
                for waiting in batch:
                    if not waiting.answer.done():
                        waiting.answer.set_exception(error)
        # Not in a callback, which would run later: a request that came in between would count on this task.
        self._running.discard(asyncio.current_task())

    def _next_batch(self) -> list[_Waiting]:
        """The oldest request and all that can go with it, together no larger than one request may be."""
        batch, rest, room = [], [], self._limits.max_results
        for waiting in self._waiting:
            if waiting.settings == self._waiting[0].settings and waiting.results <= room:
                batch.append(waiting)
                room -= waiting.results
            else:
                rest.append(waiting)
        self._waiting = rest
        return batch

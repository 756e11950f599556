"""Progress as plain values, so that it can travel from a worker to the user's terminal."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, NamedTuple

from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.usage import meter

_SECONDS_BETWEEN_UPDATES = 0.2


class Advance(NamedTuple):
    description: str
    done: int
    total: int
    seconds: float  # Since the last one.


class Assembled(NamedTuple):
    workers: int
    on_gpus: bool


# A string is a line for the user to read.
Event = Advance | Assembled | str


class Progress:
    """Counts the sentences of one piece of work. Without a description it says nothing."""

    def __init__(self, tell: Callable[[Event], object], description: str | None, total: int) -> None:
        self._tell = tell
        self._description = description
        self._total = total
        self._done = 0
        self._told_at = time.monotonic()
        self.advance(0)

    def advance(self, sentences: int) -> None:
        self._done += sentences
        passed = time.monotonic() - self._told_at
        if self._description and (self._done in (0, self._total) or passed >= _SECONDS_BETWEEN_UPDATES):
            self._told_at += passed
            self._tell(Advance(self._description, self._done, self._total, passed))


class Display:
    """Draws the events that it is called with on stderr, as bars and lines."""

    def __init__(self, label: str = "") -> None:
        self._label = label
        self._bar: Any = None
        self._workers = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, str):
            notice(self._label + event)
        elif isinstance(event, Assembled):
            self.close()
            self._workers = event.workers
            meter().hold(event.workers, on_gpus=event.on_gpus)
        else:
            self._draw(event)

    def _draw(self, event: Advance) -> None:
        if self._bar is None or event.done == 0:
            self.close()
            self._bar = progress_bar(event.description, event.total, "sentences", self._label)
        self._bar.update(event.done - self._bar.n)
        busy = event.seconds * self._workers
        meter().charge(busy=busy, computing=busy, queue=event.total - event.done)
        if event.done == event.total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def show(events: Iterable[Event], label: str) -> None:
    with closing(Display(label)) as display:
        for event in events:
            display(event)
    meter().hold(0, on_gpus=False)

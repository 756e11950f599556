"""Progress as plain values, so that it can travel from a worker to the user's terminal."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, NamedTuple

from sentbank.bank.progress import notice, progress_bar

_SECONDS_BETWEEN_UPDATES = 0.2


class Advance(NamedTuple):
    description: str
    done: int
    total: int


# A string is a line for the user to read.
Event = Advance | str


class Progress:
    """Counts the sentences of one piece of work. Without a description it says nothing."""

    def __init__(self, tell: Callable[[Event], object], description: str | None, total: int) -> None:
        self._tell = tell
        self._description = description
        self._total = total
        self._done = 0
        self._told_at = float("-inf")
        self.advance(0)

    def advance(self, sentences: int) -> None:
        self._done += sentences
        due = self._done == self._total or time.monotonic() - self._told_at >= _SECONDS_BETWEEN_UPDATES
        if self._description and due:
            self._told_at = time.monotonic()
            self._tell(Advance(self._description, self._done, self._total))


class Display:
    """Draws the events that it is called with on stderr, as bars and lines."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, str):
            notice(event)
            return
        if self._bar is None or event.done == 0:
            self.close()
            self._bar = progress_bar(event.description, event.total, "sentences")
        self._bar.update(event.done - self._bar.n)
        if event.done == event.total:
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def show(events: Iterable[Event]) -> None:
    with closing(Display()) as display:
        for event in events:
            display(event)

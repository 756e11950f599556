"""Progress as plain values, so that it can travel from a worker to the user's terminal."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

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


def show(events: Iterable[Event]) -> None:
    """Draw events on stderr, as bars and lines, until they end."""
    bar = None
    for event in events:
        if isinstance(event, str):
            notice(event)
            continue
        if bar is None or event.done == 0:
            if bar is not None:
                bar.close()
            bar = progress_bar(event.description, event.total, "sentences")
        bar.update(event.done - bar.n)
        if event.done == event.total:
            bar.close()
    if bar is not None:
        bar.close()

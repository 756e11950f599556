"""Searchers apart for the searches that can take minutes, so that none of those holds up an ordinary one."""

import threading
from contextlib import ExitStack

from sentbank.bank.progress import notice
from sentbank.retrieve.service.batching import Answer
from sentbank.retrieve.service.messages import Refusal, Search
from sentbank.retrieve.service.versions import ServedBank


class SlowLane:
    """Enters `bank` at the first search, since it holds the index a second time and many servers never need it."""

    def __init__(self, bank: ServedBank) -> None:
        self._bank, self._is_open = bank, False
        self._lock, self._opened = threading.Lock(), ExitStack()

    def search(self, searches: list[Search]) -> list[Answer]:
        with self._lock:
            if not self._is_open:
                try:
                    self._opened.enter_context(self._bank)
                except Exception as error:
                    notice(f"Cannot start the searchers for slow searches: {error}")
                    raise Refusal(503, "This kind of search cannot run just now. The server's log says why.") from None
                self._is_open = True
        return self._bank.search(searches)

    def close(self) -> None:
        with self._lock:
            self._opened.close()

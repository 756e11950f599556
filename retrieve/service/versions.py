"""Following a bank from version to version without failing a request.

A new index gets searchers of its own, which take over once they have answered. The old ones finish what they began.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest, open_manifest
from sentbank.bank.progress import notice
from sentbank.bank.store import Store
from sentbank.index.generation import Generation
from sentbank.retrieve.service.batching import Answer
from sentbank.retrieve.service.messages import Refusal, Search
from sentbank.retrieve.service.searching import PROBE, find, first_sources

# Runs a function on a searcher and further arguments, wherever that searcher is.
Call = Callable[..., Any]
# Starts the searchers of one version.
Deploy = Callable[[int], AbstractContextManager[Call]]

POLL_SECONDS = 1.0
_PROBE_SECONDS = 5
_SECONDS_AFTER_FAILED_SWITCH = 60
# The pause before each further try of a search. A dead replica takes Serve a moment to notice.
_RETRY_SECONDS = (0, 0.5, 2)


@dataclass(frozen=True)
class About:
    bank: str
    version: int
    sentences: int
    encoder: str
    sources: list[str]


@dataclass
class _Edition:
    """The searchers of one index. They serve later versions too, for as long as those keep the index."""

    opened: Manifest
    call: Call
    close: Callable[[], None]
    about: About
    seen: tuple[int, int]  # The version and the number of deleted sentences that `about` describes.
    calls: int = 0


def require_servable(store: Store, manifest: Manifest) -> None:
    if not Generation.required(store, manifest).space.encoder:
        raise SentbankError(
            f"The bank at {store.url} was indexed from vectors, and the server takes text. "
            "Index it with --encoder, or use `sentbank search --queries FILE.npy`."
        )


class ServedBank:
    """Serves the bank's newest version, or always `version`. Any thread may search."""

    def __init__(self, store: Store, deploy: Deploy, version: int | None = None) -> None:
        self._store, self._deploy, self._version = store, deploy, version
        self._switching, self._counting = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()
        self._follower = threading.Thread(target=self._follow, name="sentbank-versions", daemon=True)
        self._retired: list[_Edition] = []
        self._failed_switch = (0, 0.0)  # The version, and when to try it again.
        self._last_answer = time.monotonic()
        self._last_problem = ""
        self.is_healthy = True

    def __enter__(self) -> "ServedBank":
        self._current = self._open(open_manifest(self._store, self._version))
        self._follower.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopping.set()
        self._follower.join()
        with self._switching:
            for edition in [*self._retired, self._current]:
                edition.close()

    @property
    def about(self) -> About:
        return self._current.about

    def search(self, searches: list[Search]) -> list[Answer]:
        """Answers for searches with equal settings, or a `Refusal`."""
        for pause in (*_RETRY_SECONDS, None):
            try:
                with self._using() as edition:
                    found = edition.call(find, searches)
            except Refusal:
                raise
            except Exception as error:
                # After a timeout the callers have gone, and another try would only hold up the rest.
                if pause is None or isinstance(error, TimeoutError) or self._stopping.wait(pause):
                    self._report("Searching failed", error)
                    break
                # Compaction removes the old index's files, perhaps before the next poll has seen it.
                self._refresh()
            else:
                self.is_healthy, self._last_answer = True, time.monotonic()
                return [{"version": edition.about.version, "results": rows} for rows in found]
        self.is_healthy = False
        raise Refusal(503, "The bank cannot be searched just now. The server's log says why.")

    @contextmanager
    def _using(self) -> Iterator[_Edition]:
        with self._counting:
            edition = self._current
            edition.calls += 1
        try:
            yield edition
        finally:
            with self._counting:
                edition.calls -= 1

    def _follow(self) -> None:
        while not self._stopping.wait(POLL_SECONDS):
            self._refresh()
            try:
                while self._retired and not self._retired[0].calls:
                    self._retired.pop(0).close()
                if time.monotonic() > self._last_answer + _PROBE_SECONDS:
                    self.search([PROBE])
            except Refusal:
                pass
            except Exception as error:
                self._report("Stopping an old version's searchers failed", error)

    def _refresh(self) -> None:
        """Catch up with the bank. If that fails, what is being served stays."""
        with self._switching:
            try:
                if not self._stopping.is_set():
                    self._catch_up(open_manifest(self._store, self._version))
            except Exception as error:
                self._report(f"Still serving version {self.about.version}", error)

    def _catch_up(self, manifest: Manifest) -> None:
        current = self._current
        # A searcher that restarts opens its version again, so that one must not have expired.
        if manifest.index == current.opened.index and manifest.oldest_version <= current.opened.version:
            if (manifest.version, manifest.deleted) != current.seen:
                current.about = self._about(manifest, current.call)
                current.seen = (manifest.version, manifest.deleted)
            return
        failed_version, retry_at = self._failed_switch
        if manifest.version == failed_version and time.monotonic() < retry_at:
            return
        try:
            edition = self._open(manifest)
        except Exception:
            self._failed_switch = (manifest.version, time.monotonic() + _SECONDS_AFTER_FAILED_SWITCH)
            raise
        with self._counting:
            self._current = edition
        self._retired.append(current)
        notice(f"Switched searchers to version {manifest.version}: {edition.about.sentences:,} sentences.")

    def _open(self, manifest: Manifest) -> _Edition:
        require_servable(self._store, manifest)
        with ExitStack() as stack:
            call = stack.enter_context(self._deploy(manifest.version))
            call(find, [PROBE])
            about = self._about(manifest, call)
            return _Edition(manifest, call, stack.pop_all().close, about, (manifest.version, manifest.deleted))

    def _about(self, manifest: Manifest, call: Call) -> About:
        generation = Generation.required(self._store, manifest)
        return About(
            bank=self._store.url.rpartition("/")[2],
            version=manifest.version,
            sentences=manifest.sentences - generation.unindexed(self._store, manifest),
            encoder=generation.space.name,
            sources=call(first_sources),
        )

    def _report(self, what: str, error: Exception) -> None:
        """Once, however often it recurs in a row."""
        problem = f"{what}: {error if isinstance(error, SentbankError | OSError) else repr(error)}"
        if problem != self._last_problem:
            self._last_problem = problem
            notice(problem)

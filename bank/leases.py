"""Keeping clean-up and writers apart. Writers do not exclude one another: the commit settles that.

Each side announces itself and only then looks for the other, so at least one of the two sees its rival and waits.
"""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

from sentbank.bank.progress import notice
from sentbank.bank.store import Store

# A lease that has not been renewed for this long belongs to a process that died.
LEASE_SECONDS = 60.0
_RENEWALS = 6
# A job that holds a lease may call another that asks for one.
_held: ContextVar[frozenset[tuple[str, str]]] = ContextVar("held", default=frozenset())


def writing(store: Store) -> AbstractContextManager[None]:
    """Hold this from before a job reads the manifest until it has committed, and no clean-up runs meanwhile."""
    return _lease(store, "write", rivals=("clean",), waiting_for="a compaction or clean-up")


def cleaning(store: Store) -> AbstractContextManager[None]:
    """Hold this, and nothing else writes to the bank."""
    return _lease(store, "clean", rivals=("clean", "write"), waiting_for="another writer")


@contextmanager
def _lease(store: Store, kind: str, rivals: tuple[str, ...], waiting_for: str) -> Iterator[None]:
    if {(store.url, kind), (store.url, "clean")} & _held.get():
        yield
        return
    own = f"leases/{kind}-{os.urandom(16).hex()}"
    finished = threading.Event()

    def renew() -> None:
        while not finished.wait(LEASE_SECONDS / _RENEWALS):
            with suppress(OSError):
                store.write(own, b"held")

    renewer = threading.Thread(target=renew, daemon=True)
    outer = _held.set(_held.get() | {(store.url, kind)})
    try:
        waited = False
        while not _acquire(store, own, rivals):
            if not waited:
                notice(f"Waiting for {waiting_for} of {store.url} to end, or {LEASE_SECONDS:.0f} s if it was killed.")
            waited = True
            time.sleep(random.uniform(0.01, 0.05) * LEASE_SECONDS)
        renewer.start()
        yield
    finally:
        _held.reset(outer)
        finished.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(OSError):
            store.remove(own)


def _acquire(store: Store, own: str, rivals: tuple[str, ...]) -> bool:
    store.write(own, b"held")
    for name in store.names("leases"):
        if name.startswith(rivals) and (other := f"leases/{name}") != own:
            with suppress(FileNotFoundError), store.reaching():
                # Both times come from the storage's clock, so the machines' clocks need not agree.
                age = store.fs.modified(store.locate(own)) - store.fs.modified(store.locate(other))
                if age.total_seconds() < LEASE_SECONDS:
                    store.remove(own)
                    return False
                store.remove(other)
    return True

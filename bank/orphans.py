"""Removing files that nothing refers to. Only files named as sentbank names them are ever touched."""

import json
import re
from contextlib import suppress

from sentbank.bank.leases import cleaning
from sentbank.bank.ledger import ledger_blobs, read_ledgers
from sentbank.bank.manifest import Manifest, open_manifest, read_manifest, versions
from sentbank.bank.mirrors import Mirrored
from sentbank.bank.store import Store, blobs_in

_FOLDERS = ("sentences", "copies", "keys", "ledgers", "deletions", "mirrors", "index", "manifests")
_OWN_FILE = re.compile(r"/([0-9a-f]{32}(\.[\w.-]+)?|\.[0-9a-f]{16}\.partial)$")
_OWN_WORK = re.compile(r"[a-z]+-[0-9a-f]{32}")


def remove_orphans(store: Store) -> dict[str, int]:
    """Remove the files that no pinnable version and no interrupted job needs, and return their paths and sizes."""
    open_manifest(store)
    with cleaning(store):
        # Listing first means that a file written after this point is safe even from a writer without a lease.
        present = {path: size for folder in _FOLDERS for path, size in store.sizes(folder).items()}
        in_use = _resumable(store) | _committed(store)
        orphans = {path: size for path, size in present.items() if _OWN_FILE.search(path) and path not in in_use}
        for path in orphans:
            store.remove(path)
    return orphans


def discard_work(store: Store) -> dict[str, int]:
    """Forget interrupted jobs, which will start afresh. Returns the paths and sizes of what was removed."""
    removed: dict[str, int] = {}
    with cleaning(store):
        for name in filter(_OWN_WORK.fullmatch, store.names("work")):
            removed |= store.sizes(f"work/{name}")
            store.remove(f"work/{name}")
    return removed


def _committed(store: Store) -> set[str]:
    paths: set[str] = set()
    ledgers: set[Mirrored] = set()
    for version in versions(store):
        manifest = read_manifest(store, version)
        paths.update(blob.path for blob in blobs_in(manifest))
        ledgers.update(manifest.ledgers)
    return paths | {blob.path for blob in ledger_blobs(read_ledgers(store, Manifest(ledgers=tuple(ledgers))))}


def _resumable(store: Store) -> set[str]:
    paths: set[str] = set()
    for path in store.sizes("work"):
        if path.endswith(".json"):
            with suppress(ValueError):
                paths.update(blob.path for blob in blobs_in(json.loads(store.read(path) or b"")))
    return paths

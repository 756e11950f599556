"""How `verify` tells the next `ingest` or `index` what to rebuild, so that neither has to read the whole bank."""

import json
from collections.abc import Iterable

from sentbank.bank.errors import DamagedError
from sentbank.bank.store import Blob, Store

_NOTE = "damaged.json"


def note_damage(store: Store, paths: Iterable[str]) -> None:
    if listed := sorted(paths):
        store.write(_NOTE, json.dumps(listed).encode())
    elif store.read(_NOTE) is not None:
        store.remove(_NOTE)


def known_damage(store: Store, blobs: Iterable[Blob]) -> set[Blob]:
    """The blobs that are missing, have the wrong size, or failed the last `verify` and still fail."""
    blobs = list(blobs)
    note = (store.read(_NOTE) or b"").decode(errors="replace")
    suspects = [blob for blob in blobs if f'"{blob.path}"' in note]
    return {*store.incomplete(blobs), *(blob for blob in suspects if problem_with(store, blob))}


def problem_with(store: Store, blob: Blob) -> str | None:
    try:
        store.check(blob)
    except DamagedError as error:
        return error.problem
    return None

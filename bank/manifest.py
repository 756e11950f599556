"""The manifest: the list of everything in one version of a bank. Creating the next one is the commit."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from pydantic import JsonValue

from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.mirrors import Mirrored, get_mirrored, put_mirrored
from sentbank.bank.store import Blob, Record, Store, blobs_in, checksum

FORMAT = 1


class Part(Record):
    """A Parquet file of `rows` sentences whose ids ascend within `first_id <= id < end_id`."""

    file: Blob
    first_id: int
    end_id: int
    rows: int


class Manifest(Record):
    format: int = FORMAT
    version: int = 0
    # Earlier versions have expired.
    oldest_version: int = 1
    next_id: int = 0
    parts: tuple[Part, ...] = ()
    # One for each commit by ingest, which keeps the lists of source files out of the manifest.
    ledgers: tuple[Mirrored, ...] = ()
    # Lists of deleted ids: those that the parts still hold, `deleted` in all, and those compacted away.
    deletions: tuple[Mirrored, ...] = ()
    deleted: int = 0
    purged: tuple[Mirrored, ...] = ()
    # Owned by the index package. Every Blob inside it counts as in use.
    index: dict[str, JsonValue] | None = None

    @property
    def sentences(self) -> int:
        """How many are live."""
        return sum(part.rows for part in self.parts) - self.deleted


def write_ids(store: Store, ids: np.ndarray) -> Mirrored:
    return put_mirrored(store, "deletions", ".int64", ids.astype("<i8").tobytes())


def read_ids(store: Store, lists: Sequence[Mirrored]) -> np.ndarray:
    """The ids of several disjoint lists, sorted."""
    return np.sort(np.frombuffer(b"".join(get_mirrored(store, ids) for ids in lists), "<i8"), kind="stable")


def _path(version: int) -> str:
    return f"manifests/{version:012d}.json"


def _sealed(body: bytes) -> bytes:
    """A JSON object with its own checksum added as the last key."""
    return body[:-1] + b',"checksum":"%s"}' % checksum(body).encode()


def read_manifest(store: Store, version: int) -> Manifest:
    """A version exactly as it was committed."""
    data = store.read(_path(version))
    if data is None:
        raise DamagedError(f"{store.url}/{_path(version)}", "is missing")
    with suppress(ValueError, KeyError, TypeError):
        if (manifest := _parse(data)) is None:
            raise SentbankError(f"The bank at {store.url} was written by a newer sentbank. Upgrade to open it.")
        if manifest.version == version:
            return manifest
    raise DamagedError(f"{store.url}/{_path(version)}", "is not the manifest that was committed")


@lru_cache(maxsize=2)
def _parse(data: bytes) -> Manifest | None:
    """None for a newer format. Cached, since every unit asks for the deletions and parsing can take a second."""
    if json.loads(data)["format"] > FORMAT:
        return None
    body = data.rpartition(b',"checksum":')[0] + b"}"
    if _sealed(body) != data:
        raise ValueError("wrong checksum")
    return Manifest.model_validate_json(body)


def newest_version(store: Store) -> int:
    numbers = [name.removesuffix(".json") for name in store.names("manifests") if name.endswith(".json")]
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def latest_manifest(store: Store) -> Manifest:
    """The newest version; version 0, which is empty, if nothing has been committed."""
    newest = newest_version(store)
    return read_manifest(store, newest) if newest else Manifest()


def versions(store: Store) -> list[int]:
    """The versions that a reader can pin."""
    newest = latest_manifest(store)
    return list(range(newest.oldest_version, newest.version + 1))


def open_manifest(store: Store, version: int | None = None) -> Manifest:
    """One version of an existing bank, by default the newest. Later deletions apply to it too."""
    newest = latest_manifest(store)
    if newest.version == 0:
        raise SentbankError(f"There is no bank at {store.url}. Create one with `sentbank ingest`.")
    if version is None or version == newest.version:
        return newest
    if not newest.oldest_version <= version < newest.version:
        cause = "was expired by `sentbank compact`" if 0 < version < newest.version else "does not exist"
        raise SentbankError(
            f"Version {version} of the bank at {store.url} {cause}. "
            f"Use one from {newest.oldest_version} to {newest.version}."
        )
    pinned = read_manifest(store, version)
    deleted = int(np.searchsorted(read_ids(store, newest.deletions), pinned.next_id))
    return pinned.model_copy(update={"deletions": newest.deletions, "deleted": deleted})


def commit(store: Store, change: Callable[[Manifest], Manifest]) -> Manifest:
    """Apply `change` to the newest version and commit the result as the next.

    If another writer commits first, `change` is applied again to that writer's version. It raises if the two conflict.
    """
    while True:
        base = latest_manifest(store)
        manifest = change(base).model_copy(update={"version": base.version + 1})
        store.require_complete(set(blobs_in(manifest)) - set(blobs_in(base)))
        data = _sealed(manifest.model_dump_json().encode())
        try:
            store.write(_path(manifest.version), data, exclusive=True)
        except OSError:
            # Object stores word a lost race in several ways, and a retried request can lose to its own first try.
            stored = store.read(_path(manifest.version))
            if stored is None:
                raise
            if stored != data:
                continue
        return manifest

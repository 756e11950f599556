"""The manifest: the list of everything in one version of a bank. Creating the next one is the commit."""

import json
from collections.abc import Callable

from pydantic import JsonValue, ValidationError

from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.store import Blob, Record, Store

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
    next_id: int = 0
    parts: tuple[Part, ...] = ()
    # Owned by the index package. Every Blob inside it counts as in use.
    index: dict[str, JsonValue] | None = None

    @property
    def sentences(self) -> int:
        return sum(part.rows for part in self.parts)


def _path(version: int) -> str:
    return f"manifests/{version:012d}.json"


def versions(store: Store) -> list[int]:
    return [int(name.removesuffix(".json")) for name in store.names("manifests") if name.endswith(".json")]


def latest_manifest(store: Store) -> Manifest:
    """The newest version; version 0, which is empty, if nothing has been committed."""
    return open_manifest(store, found[-1]) if (found := versions(store)) else Manifest()


def open_manifest(store: Store, version: int | None = None) -> Manifest:
    """One version of an existing bank, by default the newest."""
    if version is None:
        if (manifest := latest_manifest(store)).version == 0:
            raise SentbankError(f"There is no bank at {store.url}. Create one with `sentbank ingest`.")
        return manifest
    data = store.read(_path(version))
    if data is None:
        raise SentbankError(f"The bank at {store.url} has no version {version}.")
    try:
        content = json.loads(data)
        if content["format"] > FORMAT:
            raise SentbankError(f"The bank at {store.url} was written by a newer sentbank. Upgrade to open it.")
        return Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise DamagedError(f"{store.url}/{_path(version)}", "is not a readable manifest") from error


def commit(store: Store, change: Callable[[Manifest], Manifest]) -> Manifest:
    """Apply `change` to the newest version and commit the result as the next.

    If another writer commits first, `change` is applied again to that writer's version. It raises if the two conflict.
    """
    while True:
        base = latest_manifest(store)
        manifest = change(base).model_copy(update={"version": base.version + 1})
        try:
            store.write(_path(manifest.version), manifest.model_dump_json().encode(), exclusive=True)
        except FileExistsError:
            continue
        return manifest

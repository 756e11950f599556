"""This machine's copies of remote shard files, kept within a limit by dropping the files used longest ago.

Processes share the copies. A reader holds a shared lock on one while it reads; to drop a copy takes the exclusive lock,
so that its space can be freed at once, even though other processes have it mapped.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sentbank.bank.cache import cache_folder
from sentbank.bank.manifest import Manifest
from sentbank.bank.store import Blob, Store, blobs_in, checksum, fingerprint
from sentbank.index.layout import parse_bytes

_LIMIT_VARIABLE = "SENTBANK_SHARD_CACHE"
_DEFAULT_LIMIT = "10GB"


@contextmanager
def cached_file(store: Store, blob: Blob, size: int) -> Iterator[BinaryIO]:
    """The blob's place in the cache: `size` bytes, which are zeros that take no space until they are written."""
    path = cache_folder("shards") / _name(store, blob)
    while True:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            try:
                before = os.fstat(file.fileno())
                if not before.st_nlink:
                    continue  # It was dropped while this waited for the lock.
                if before.st_size != size:
                    file.truncate(size)
                os.utime(file.fileno())
                yield file
                grew = os.fstat(file.fileno()).st_blocks > before.st_blocks
            finally:
                # Closing would not do: a mapping of the file shares its lock.
                fcntl.flock(file, fcntl.LOCK_UN)
        if grew:
            _trim(path.parent)
        return


def whole_file(store: Store, blob: Blob) -> bytes:
    """Like `store.get`, through the cache if the store is remote."""
    if store.is_local:
        return store.get(blob)
    with cached_file(store, blob, blob.size) as file:
        data = file.read()
        if checksum(data) != blob.checksum:
            data = store.get(blob)
            write_at(file, 0, data)
    return data


def drop_outdated(store: Store, manifest: Manifest) -> None:
    """Drop this bank's copies that `manifest` does not name, since they may hold text that has been compacted away."""
    if not store.is_local:
        current = {_name(store, blob) for blob in blobs_in(manifest.index)}
        for path in cache_folder("shards").glob(f"{fingerprint(store.url)}-*"):
            if path.name not in current:
                _drop(path)


def write_at(file: BinaryIO, offset: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.pwrite(file.fileno(), rest, offset + len(data) - len(rest)) :]


def _trim(folder: Path) -> None:
    copies = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            about = path.stat()
            copies.append((about.st_mtime_ns, about.st_blocks * 512, path))
    excess = sum(size for _, size, _ in copies) - _limit()
    for _, size, path in sorted(copies):
        if excess <= 0:
            return
        excess -= size * _drop(path)


def _drop(path: Path) -> bool:
    """A copy that is being read stays."""
    with suppress(FileNotFoundError, BlockingIOError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(file.fileno()).st_nlink:
            path.unlink()
            file.truncate(0)
        return True
    return False


def _name(store: Store, blob: Blob) -> str:
    return f"{fingerprint(store.url)}-{fingerprint(blob)}"


def _limit() -> int:
    return parse_bytes(_LIMIT_VARIABLE, os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT)

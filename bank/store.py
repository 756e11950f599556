"""A bank's folder, local or remote: immutable files named by their checksums, and small named records."""

import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel, ConfigDict

from sentbank.bank.errors import DamagedError, SentbankError, is_storage_error
from sentbank.bank.urls import Location, public_name, without_secrets

Bytes = bytes | bytearray | memoryview


class Record(BaseModel):
    """Anything stored as JSON: frozen, and refusing keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Blob(Record):
    """An immutable file. `path` is relative to the bank; `checksum` is XXH3-128 of the whole content."""

    path: str
    size: int
    checksum: str


def blobs_in(value: Any) -> Iterator[Blob]:
    """Every blob anywhere inside a record or a JSON value."""
    if isinstance(value, Blob):
        yield value
    elif isinstance(value, dict) and value.keys() >= Blob.model_fields.keys():
        yield Blob(path=value["path"], size=value["size"], checksum=value["checksum"])
    elif isinstance(value, Record | dict):
        yield from blobs_in(list((value if isinstance(value, dict) else vars(value)).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from blobs_in(item)


def checksum(data: Bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def file_checksum(file: Any) -> str:
    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def fingerprint(*settings: object) -> str:
    """A name for JSON-like values and records, which changes when any of them does."""
    return checksum(json.dumps(settings, sort_keys=True, default=Record.model_dump).encode())


def filesystem(url: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of a path or URL, and the path within it."""
    try:
        # Cached listings never expire, and would hide other writers' commits.
        return fsspec.url_to_fs(os.fspath(url), use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise SentbankError(without_secrets(f"Cannot open {url}: {error}")) from error


class Store:
    """Reads and writes under one root. It pickles as its URL, so it can be handed to workers."""

    def __init__(self, url: Location) -> None:
        self.fs, root = filesystem(url)
        self._given_url = os.fspath(url)
        self.root = root.rstrip("/")
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        # Workers need any credentials in the URL, which `self.url` leaves out.
        return Store, (self.root if self.is_local else self._given_url,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    @cached_property
    def url(self) -> str:
        return self.root if self.is_local else public_name(self.fs.unstrip_protocol(self.root))

    def locate(self, path: str) -> str:
        """Where a path relative to the bank lies in `self.fs`."""
        if ".." in path.split("/"):
            raise DamagedError(f"{self.url}/{path}", "lies outside the bank")
        return f"{self.root}/{path}"

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Report a failure of the storage client, which has already retried, as an OSError that names the bank."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or not is_storage_error(error):
                raise
            raise OSError(f"Cannot reach {self.url}: {without_secrets(str(error))}") from None

    def damaged(self, blob: Blob, problem: str = "does not match its checksum") -> DamagedError:
        return DamagedError(f"{self.url}/{blob.path}", problem)

    def put(self, folder: str, suffix: str, data: Bytes) -> Blob:
        """Store `data` under its checksum, so that a repeated or concurrent write is harmless."""
        digest = checksum(data)
        blob = Blob(path=f"{folder}/{digest}{suffix}", size=memoryview(data).nbytes, checksum=digest)
        self.write(blob.path, data)
        return blob

    def put_file(self, folder: str, suffix: str, source: Path) -> Blob:
        """Like `put`, for a local file too large to hold in memory."""
        with source.open("rb") as file:
            digest = file_checksum(file)
            blob = Blob(path=f"{folder}/{digest}{suffix}", size=source.stat().st_size, checksum=digest)
            if self.is_local:
                file.seek(0)
                with atomic_file(Path(self.locate(blob.path))) as target:
                    shutil.copyfileobj(file, target, 1 << 22)
            else:
                with self.reaching():
                    self.fs.put_file(str(source), self.locate(blob.path))
        return blob

    def get(self, blob: Blob) -> bytes:
        """The whole content, verified."""
        data = self.read(blob.path)
        if data is None:
            raise self.damaged(blob, "is missing")
        if checksum(data) != blob.checksum:
            raise self.damaged(blob)
        return data

    def check(self, blob: Blob) -> None:
        """Verify a file without holding it in memory."""
        try:
            with self.reaching(), self.fs.open(self.locate(blob.path), "rb") as file:
                if file_checksum(file) != blob.checksum:
                    raise self.damaged(blob)
        except FileNotFoundError:
            raise self.damaged(blob, "is missing") from None

    def read(self, path: str) -> bytes | None:
        try:
            with self.reaching():
                return bytes(self.fs.cat_file(self.locate(path)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: Bytes, *, exclusive: bool = False) -> None:
        """Write whole or not at all. With `exclusive`, raise FileExistsError rather than replace a file."""
        if self.is_local:
            with atomic_file(Path(self.locate(path)), exclusive=exclusive) as file:
                file.write(data)
        else:
            try:
                with self.reaching():
                    self.fs.pipe_file(self.locate(path), bytes(data), mode="create" if exclusive else "overwrite")
            except FileNotFoundError as error:
                raise OSError(f"Cannot write to {self.url}: {error}. Check its name, or create it.") from None

    def names(self, folder: str) -> list[str]:
        """The sorted names directly inside a folder."""
        try:
            with self.reaching():
                return sorted(path.rsplit("/", 1)[-1] for path in self.fs.ls(self.locate(folder), detail=False))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def sizes(self, path: str) -> dict[str, int]:
        """The size of each file at or anywhere below a path, by its path in the bank."""
        with self.reaching():
            found = self.fs.find(self.locate(path), detail=True)
        return {name.removeprefix(f"{self.root}/"): about["size"] for name, about in found.items() if about}

    def incomplete(self, blobs: Iterable[Blob]) -> list[Blob]:
        """The blobs that are missing or have the wrong size. No content is read."""
        by_folder = defaultdict(list)
        for blob in blobs:
            by_folder[blob.path.rpartition("/")[0]].append(blob)
        wrong = []
        for folder, members in by_folder.items():
            sizes = self.sizes(folder)
            wrong += [blob for blob in members if sizes.get(blob.path) != blob.size]
        return wrong

    def require_complete(self, blobs: Iterable[Blob]) -> None:
        if wrong := self.incomplete(blobs):
            raise self.damaged(wrong[0], "is missing or incomplete, so nothing was committed")

    def remove_all(self, blobs: Iterable[Blob]) -> None:
        """An object store takes them in one request."""
        paths = [blob.path for blob in blobs]
        if self.is_local:
            for path in paths:
                self.remove(path)
        elif paths:
            with self.reaching(), suppress(FileNotFoundError):
                self.fs.rm(list(map(self.locate, paths)))

    def remove(self, path: str) -> None:
        """Remove a file or a folder, if it is there."""
        with self.reaching():
            # Another process may be removing the same files, and may win some of them.
            for _ in range(3):
                with suppress(FileNotFoundError):
                    self.fs.rm(self.locate(path), recursive=True)
                    return


@contextmanager
def atomic_file(path: Path, *, exclusive: bool = False) -> Iterator[BinaryIO]:
    """A local file that appears at `path`, durably, only once it has been written without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(partial, path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    finally:
        partial.unlink(missing_ok=True)

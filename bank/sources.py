"""From what the user names to a list of files, and from that list to units of work of about equal size."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from fsspec.implementations.local import LocalFileSystem
from pydantic import Field

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.store import Record, Store, file_checksum, filesystem
from sentbank.bank.streams import extension, is_compressed, is_seekable, reading
from sentbank.bank.tables import JSON_LINES, PARQUET
from sentbank.bank.urls import is_http, public_name

DELIMITED = (".csv", ".tsv", ".tab")
WARC = (".warc", ".wet")
TAR = ".tar"
UNIT_BYTES = 32 << 20
_UNIT_FILES = 2048
_COMPRESSION_RATIO = 3
_UNTOLD_BYTES = 64 << 20
_PAPERWORK = re.compile(r"readme|licen[cs]e|copying|dataset_infos?\.json|(md5|sha\d+)sums", re.IGNORECASE)


class SourceFile(Record):
    """`url` may hold credentials, so it is never stored. `stamp` changes when the file does."""

    url: str = Field("", exclude=True, repr=False)
    name: str
    size: int
    stamp: str
    # Of a local file, once it has been read: copying a file changes its stamp but not this.
    checksum: str | None = None

    @property
    def is_local(self) -> bool:
        return "://" not in self.name

    @property
    def weight(self) -> int:
        """Roughly the bytes of text inside."""
        if not self.size and is_http(self.name):
            # A server that does not tell the size may send any amount.
            return _UNTOLD_BYTES
        packed = is_compressed(self.name) or extension(self.name) in PARQUET
        return self.size * _COMPRESSION_RATIO if packed else self.size

    def same_content(self, earlier: "SourceFile") -> bool:
        if self.size != earlier.size:
            return False
        return self.stamp == earlier.stamp or (self.is_local and local_checksum(self) == earlier.checksum)


class Piece(Record):
    """One of `count` equal shares of a file."""

    file: SourceFile
    number: int = 0
    count: int = 1


Unit = tuple[Piece, ...]


def local_checksum(file: SourceFile) -> str:
    with reading(file.name), LocalFileSystem().open(file.name, "rb") as content:
        return file_checksum(content)


def is_corpus_file(relative_path: str) -> bool:
    """Whether a file met in a folder or an archive is read, or is one of those that lie around data."""
    path = PurePosixPath(relative_path)
    if _is_hidden(relative_path) or _PAPERWORK.fullmatch(path.stem) or _PAPERWORK.fullmatch(path.name):
        return False
    ending = extension(path.name)
    return ending in ("", ".txt", ".text", TAR, *JSON_LINES, *PARQUET, *DELIMITED, *WARC) or ending[1:].isdecimal()


def _is_hidden(relative_path: str) -> bool:
    return any(step.startswith((".", "_")) for step in PurePosixPath(relative_path).parts)


def source_name(source: str) -> str:
    """How a bank spells a path or URL in its `source` column."""
    if "://" in source and not source.startswith("file://"):
        return public_name(source).rstrip("/")
    return os.path.realpath(LocalFileSystem._strip_protocol(source))


def covers(pattern: str, source: str) -> bool:
    """Whether a file is the one that a name or glob stands for, or lies in that folder or archive."""
    if source == pattern or source.startswith(f"{pattern}/"):
        return True
    if "**" in pattern:
        return fnmatchcase(source, pattern) or fnmatchcase(source, pattern.replace("**/", ""))
    # As in a shell, a star stays within one folder.
    steps, wanted = source.split("/"), pattern.split("/")
    return len(steps) >= len(wanted) and all(map(fnmatchcase, steps, wanted))


def list_files(sources: Sequence[str], bank: Store | None) -> list[SourceFile]:
    """Every file once: in the order of the sources, and by name within a folder or a glob."""
    files: dict[str, SourceFile] = {}
    for source in map(os.fspath, sources):
        with reading(public_name(source)):
            found = [file for file in _expand(source) if not (bank and _is_in_bank(file, bank))]
        if not found:
            raise SentbankError(f"There is no corpus file at {public_name(source)}. Check the path or the pattern.")
        for file in found:
            first = files.setdefault(file.name, file)
            if (first.size, first.stamp) != (file.size, file.stamp) or (is_http(file.url) and first.url != file.url):
                raise SentbankError(f"Two different sources are both called {file.name}. Download and rename one.")
    if not files:
        raise SentbankError("Name at least one file, folder or pattern to ingest.")
    return list(files.values())


def _is_in_bank(file: SourceFile, bank: Store) -> bool:
    """A bank may lie inside its corpus folder, or the other way round. Its own files are told by their names."""
    inside = file.name.removeprefix(source_name(bank.url) + "/")
    return inside != file.name and bool(re.search(r"^damaged.json|^manifests/\d{12}|/[\w-]*[0-9a-f]{32}", inside))


def _expand(source: str) -> Iterator[SourceFile]:
    fs, path = filesystem(source)
    if is_http(source):
        yield _describe(source, fs.info(path))
        return
    is_pattern = bool(re.search(r"[*?[]", path)) and not fs.exists(path)
    matches = fs.glob(path, detail=True) if is_pattern else {path: fs.info(path)}
    skipped = []
    for match, about in sorted(matches.items()):
        is_folder = about["type"] == "directory"
        if is_folder and "**" in path:
            continue
        for name, details in sorted(fs.find(match, detail=True).items()) if is_folder else [(match, about)]:
            relative = name.removeprefix(match.rstrip("/") + "/") if is_folder else PurePosixPath(name).name
            # What a pattern matches is read whatever its ending, unless the pattern leaves the ending open.
            chosen = not is_folder and not (is_pattern and path.endswith("*"))
            if chosen or is_corpus_file(relative):
                # A link is described by what it points to.
                details = fs.info(os.path.realpath(name)) if details.get("islink") else details
                yield _describe(_sibling(source, path, name), details)
            elif not _is_hidden(relative):
                skipped.append(relative)
    if skipped:
        notice(
            f"Not reading {len(skipped)} file(s) in {public_name(source)}, such as {skipped[0]}: name any to read it."
        )


def _sibling(source: str, path: str, other_path: str) -> str:
    """The URL of another path on the same file system, with the same host and credentials."""
    if "://" not in source or source.startswith("file://"):
        return other_path
    source, path = source.rstrip("/"), path.rstrip("/")
    if source.endswith(path):
        return source.removesuffix(path) + other_path
    return str(filesystem(source)[0].unstrip_protocol(other_path))


def _describe(url: str, about: dict[str, Any]) -> SourceFile:
    if about["type"] != "file":
        raise SentbankError(f"{public_name(url)} is not a regular file. Save its content to one, and ingest that.")
    stamps = (about.get(key) for key in ("ETag", "etag", "blob_id", "mtime", "Last-Modified", "LastModified"))
    stamp = str(next(filter(None, stamps), "")).strip('"')
    file = SourceFile(url=url, name=source_name(url), size=about["size"] or 0, stamp=stamp)
    if about["size"] == 0 and is_compressed(url):
        raise SentbankError(f"{file.name} is truncated: it is empty. Fetch it again or leave it out.")
    return file


def require_unchanged(file: SourceFile) -> None:
    fs, path = filesystem(file.url)
    with reading(file.name):
        now = _describe(file.url, fs.info(file.name if file.is_local else path))
    if (now.size, now.stamp) != (file.size, file.stamp):
        raise SentbankError(f"{file.name} changed while it was being read. Let it finish, then run the command again.")


def plan_units(files: Sequence[SourceFile]) -> list[Unit]:
    """Large files are divided where their format allows and small ones grouped. Nothing else affects the plan.

    Ledgers refer to units by their number, so another plan for the same files is another format of bank.
    """
    units: list[list[Piece]] = []
    room = 0
    for file in files:
        divisible = is_seekable(file.name) and extension(file.name) not in (TAR, *DELIMITED, *WARC)
        count = max(1, -(-file.weight // UNIT_BYTES)) if divisible else 1
        for number in range(count):
            weight = file.weight // count
            if not units or weight > room or len(units[-1]) == _UNIT_FILES:
                units.append([])
                room = UNIT_BYTES
            units[-1].append(Piece(file=file, number=number, count=count))
            room -= weight
    return [tuple(unit) for unit in units]


def unit_weight(unit: Unit) -> int:
    return sum(piece.file.weight // piece.count for piece in unit)

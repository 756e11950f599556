"""A piece of any source file as a stream of documents."""

import re
import tarfile
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import PurePosixPath
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.delimited import read_delimited
from sentbank.bank.errors import SentbankError
from sentbank.bank.json_lines import read_json_lines
from sentbank.bank.settings import IngestSettings
from sentbank.bank.sources import DELIMITED, TAR, WARC, Piece, Unit, is_corpus_file
from sentbank.bank.streams import (
    BLANK_LINE,
    BLOCK_BYTES,
    MAX_RECORD_BYTES,
    Reject,
    decompressed,
    excerpt,
    extension,
    is_seekable,
    line_blocks,
    open_input,
    reading,
    refuse_long_record,
    split_lines,
    unseekable,
)
from sentbank.bank.tables import JSON_LINES, PARQUET, read_parquet
from sentbank.bank.tally import Tally

# Beyond both of these, malformed records are no accident: the file has another format, encoding or layout.
_TOLERATED_RECORDS = 10
_TOLERATED_SHARE = 0.1
# With this many more bad records than good ones, the rest of the file is not worth reading.
_HOPELESS_RECORDS = 100_000
_BATCH_FILES = 4096
# In any other file, a record is a line.
_RECORD_FORMATS = (*JSON_LINES, *PARQUET, *DELIMITED, *WARC)
_JSON_OBJECT = re.compile(rb'\s*\{\s*"[^"\n]*"\s*:.*\}\s*$', re.MULTILINE)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a missing or corrupt header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def read_batches(unit: Unit, settings: IngestSettings, tally: Tally) -> Iterator[pa.Table]:
    """Tables of `text`, `url` and `source`. Small files share one, because cleaning a batch has a fixed cost."""
    gathered: list[tuple[str, pa.Table]] = []
    size = 0
    for piece in unit:
        for source, table in read_documents(piece, settings, tally):
            gathered.append((source, table))
            size += table.nbytes
            if size >= BLOCK_BYTES // 2 or len(gathered) == _BATCH_FILES:
                yield _with_sources(gathered)
                gathered, size = [], 0
    if gathered:
        yield _with_sources(gathered)


def _with_sources(gathered: Sequence[tuple[str, pa.Table]]) -> pa.Table:
    names, tables = zip(*gathered, strict=True)
    sources = pa.array(names).dictionary_encode().take(np.repeat(np.arange(len(names)), list(map(len, tables))))
    return pa.concat_tables(tables).combine_chunks().append_column("source", sources)


def read_documents(
    piece: Piece, settings: IngestSettings, tally: Tally, on_open: Callable[[BinaryIO], object] | None = None
) -> Generator[tuple[str, pa.Table], None, None]:
    """Batches of about a megabyte: the name of their source, and a table of `text` and `url`."""
    name = piece.file.name
    with open_input(piece.file.url, on_open) as stream:
        if extension(name) != TAR:
            yield from _read_file(stream, name, settings, tally, piece)
            return
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16, tarinfo=_StrictHeader) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                inner = f"{name}/{PurePosixPath(member.name.lstrip('/'))}"
                if not member.isfile():
                    continue
                if extension(inner) == TAR:
                    raise SentbankError(f"{inner} is an archive inside an archive. Unpack {name} and ingest that.")
                if not is_corpus_file(member.name):
                    tally.add("not a corpus file", 1, [inner])
                    continue
                with reading(inner):
                    content = decompressed(unseekable(archive.extractfile(member)), inner)
                    yield from _read_file(content, inner, settings, tally)
        # A compressed stream checks itself only at its very end.
        while stream.read(BLOCK_BYTES):
            pass


def _read_file(
    stream: BinaryIO, name: str, settings: IngestSettings, tally: Tally, piece: Piece | None = None
) -> Iterator[tuple[str, pa.Table]]:
    """Malformed records are counted and skipped, unless there are too many to be accidents."""
    rejected = accepted = 0
    first = ""

    def reject(problem: str, record: str | bytes) -> None:
        nonlocal rejected, first
        rejected += 1
        first = first or f"{problem}: {excerpt(record)!r}"
        tally.add("malformed", 1, [f"A record in {name} {problem}: {excerpt(record)}"])
        if rejected > accepted + _HOPELESS_RECORDS:
            refuse()

    def refuse() -> None:
        raise SentbankError(
            f"{name} has {rejected:,} malformed record(s), too many to skip. The first {first}. "
            "Check that the file is UTF-8, that its ending tells its format, and that the text column is right."
        )

    for table in _tables(stream, name, settings, reject, tally, piece):
        accepted += len(table) - table["text"].null_count
        if extension(name) not in _RECORD_FORMATS:
            accepted += pc.sum(pc.count_substring(table["text"], "\n"), min_count=0).as_py()
        yield name, table
    if rejected > max(_TOLERATED_RECORDS, accepted * _TOLERATED_SHARE) or rejected > accepted:
        refuse()


def _tables(
    stream: BinaryIO, name: str, settings: IngestSettings, reject: Reject, tally: Tally, piece: Piece | None
) -> Iterator[pa.Table]:
    ending = extension(name)
    if ending in PARQUET:
        share = {"piece": piece.number, "pieces": piece.count} if piece else {}
        return read_parquet(stream, name, settings.columns, seekable=bool(piece) and is_seekable(name), **share)
    if ending in DELIMITED:
        return read_delimited(stream, name, settings.columns, reject)
    if ending in WARC:
        from sentbank.bank.warc import read_warc

        return read_warc(stream, reject, tally)
    if piece and piece.count > 1:
        stream = _share(stream, piece, whole_paragraphs=ending not in JSON_LINES and not settings.lines)
    if ending in JSON_LINES:
        return read_json_lines(stream, name, settings.columns, reject)
    return _read_text(stream, name, settings.lines, reject, is_start=not piece or piece.number == 0)


def _read_text(stream: BinaryIO, name: str, lines: bool, reject: Reject, *, is_start: bool) -> Iterator[pa.Table]:
    """Prose has no documents of its own, so each block stands for one."""
    for block in line_blocks(stream, name, reject, whole_paragraphs=not lines):
        if is_start and extension(name) != ".txt" and _JSON_OBJECT.match(block):
            raise SentbankError(
                f"{name} holds JSON. End its name in .jsonl to read its text, or .txt to read it as is."
            )
        is_start = False
        texts = split_lines(block) if lines else pa.array([block], pa.large_string())
        if block:
            yield pa.table({"text": texts, "url": pa.nulls(len(texts), pa.large_string())})


def _share(stream: BinaryIO, piece: Piece, *, whole_paragraphs: bool) -> BinaryIO:
    """The lines of one piece of a file. Neighbours find the boundary between them by the same rule."""

    def boundary(number: int) -> int:
        offset = piece.file.size * number // piece.count
        if number in (0, piece.count):
            return offset
        stream.seek(offset)
        # Less than a piece is searched, which keeps boundaries in order.
        reach = min(BLOCK_BYTES, piece.file.size // piece.count)
        if whole_paragraphs and (blank := BLANK_LINE.search(stream.read(reach))):
            return offset + blank.end()
        stream.seek(offset)
        line = unseekable(stream).readline(MAX_RECORD_BYTES + 1)
        if len(line) > MAX_RECORD_BYTES:
            refuse_long_record(piece.file.name)
        return offset + len(line)

    start, end = boundary(piece.number), boundary(piece.number + 1)
    stream.seek(start)
    return unseekable(stream, end - start)

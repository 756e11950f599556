"""Input files as streams of bytes and of whole lines, whatever their location and compression."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NoReturn

import pyarrow as pa

from sentbank.bank.errors import SentbankError, is_storage_error
from sentbank.bank.store import filesystem
from sentbank.bank.urls import is_http, public_name, without_secrets

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_RECORD_BYTES = 64 << 20
BLOCK_BYTES = 1 << 20

# Takes what is wrong with a record, and the record. It either counts the record as skipped, or raises.
Reject = Callable[[str, str | bytes], None]

# Each of these raises on a stream that ends early.
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
_CORRUPTION = (
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    tarfile.TarError,
    pa.ArrowInvalid,
)
BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
_THROUGH_LAST_BLANK_LINE = re.compile(rb".*" + BLANK_LINE.pattern, re.DOTALL)


def is_compressed(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in _DECOMPRESSORS


def extension(name: str) -> str:
    """The ending that tells a file's format: ".jsonl" for "a.jsonl.gz"."""
    path = PurePosixPath(name.lower())
    if path.suffix == ".tgz":
        return ".tar"
    return path.with_suffix("").suffix if is_compressed(name) else path.suffix


def decompressed(stream: BinaryIO, name: str) -> BinaryIO:
    return _DECOMPRESSORS[PurePosixPath(name).suffix.lower()](stream) if is_compressed(name) else stream


def is_seekable(url: str) -> bool:
    """Whether part of the content can be read without what comes before. Many web servers refuse ranges."""
    return not is_http(url) and not is_compressed(url)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the ways in which reading a file fails into one message that names it."""
    try:
        yield
    except FileNotFoundError as error:
        cause = f" ({without_secrets(str(error.__cause__))})" if error.__cause__ else ""
        raise SentbankError(f"{name} does not exist{cause}. Check the path.") from None
    except _CORRUPTION as error:
        raise SentbankError(
            f"{name} is truncated, corrupt or not what its ending says ({error}). Fetch it again or leave it out."
        ) from None
    except Exception as error:
        if not is_storage_error(error):
            raise
        raise SentbankError(f"Cannot read {name}: {without_secrets(str(error))}") from None


@contextmanager
def open_input(url: str, on_open: Callable[[BinaryIO], object] | None = None) -> Iterator[BinaryIO]:
    """The decompressed content of a path or URL. `on_open` is shown the stream of its bytes as they are stored."""
    name = public_name(url)
    fs, path = filesystem(url)
    with reading(name), ExitStack() as stack:
        # Block size 0 makes one streaming HTTP request. Elsewhere the default reads 50 MB ahead.
        stream = stack.enter_context(fs.open(path, "rb", block_size=0 if is_http(url) else 8 << 20))
        stream = unseekable(stream) if is_http(url) else stream
        if on_open:
            on_open(stream)
        yield decompressed(stream, name)


class Window(io.RawIOBase):
    """The next `size` bytes of a stream. `tail` is the last four that were read."""

    def __init__(self, stream: Any, size: int = sys.maxsize) -> None:
        self._stream = stream
        self._size = size
        self._position = 0
        self.tail = b""

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Some readers ask for their position by seeking to it."""
        if (offset, whence) not in ((0, io.SEEK_CUR), (self._position, io.SEEK_SET)):
            raise io.UnsupportedOperation("seek")
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._position)
        data = self._stream.read(wanted) if wanted else b""
        self._position += len(data)
        self.tail = (self.tail + data[-4:])[-4:]
        buffer[: len(data)] = data
        return len(data)


def unseekable(stream: Any, size: int = sys.maxsize) -> BinaryIO:
    """A `Window` whose reads return all that was asked for, however the network delivers it."""
    return io.BufferedReader(Window(stream, size), BLOCK_BYTES)


def refuse_long_record(name: str) -> NoReturn:
    raise SentbankError(
        f"{name} has a line or record longer than the limit of {MAX_RECORD_BYTES >> 20} MiB. "
        "Write one document a line, or split that document."
    )


def line_blocks(stream: BinaryIO, name: str, reject: Reject, *, whole_paragraphs: bool = False) -> Iterator[bytes]:
    """UTF-8 text in blocks of whole lines. With `whole_paragraphs`, a block ends at a blank line if it has one."""
    block = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    if block[:256].count(0) > 1:
        raise SentbankError(f"{name} is not UTF-8 text. Save it as UTF-8, or give it the ending of its real format.")
    while following := stream.read(BLOCK_BYTES):
        if len(block) > MAX_RECORD_BYTES and block.find(b"\n", 0, MAX_RECORD_BYTES + 1) < 0:
            refuse_long_record(name)
        paragraphs = _THROUGH_LAST_BLANK_LINE.match(block) if whole_paragraphs else None
        if end := paragraphs.end() if paragraphs else block.rfind(b"\n") + 1:
            yield _valid_lines(block[:end], reject)
        block = block[end:] + following
    if block:
        yield _valid_lines(block, reject)


def _valid_lines(block: bytes, reject: Reject) -> bytes:
    if _is_utf8(block):
        return block
    valid = []
    for line in io.BytesIO(block):
        if _is_utf8(line):
            valid.append(line)
        else:
            reject("is not UTF-8", line)
    return b"".join(valid)


def _is_utf8(data: bytes) -> bool:
    try:
        pa.array([data], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def split_lines(block: bytes) -> pa.Array:
    """The lines of a block, without their endings. A carriage return alone ends a line only if no line feed does."""
    if b"\n" not in block.rstrip():
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = block.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n") if block else []
    return pa.array(lines, pa.large_string())


def excerpt(record: str | bytes) -> str:
    start = record[:120]
    return (start if isinstance(start, str) else start.decode(errors="backslashreplace")).strip()

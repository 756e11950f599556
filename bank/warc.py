"""Documents from web archives: WET's extracted text, and the main text of WARC's HTML pages."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
from fastwarc.warc import ArchiveIterator, WarcRecord, WarcRecordType
from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import bytes_to_str, detect_encoding

from sentbank.bank.streams import BLOCK_BYTES, MAX_RECORD_BYTES, Reject, Window
from sentbank.bank.tally import Tally

# Parsing HTML takes time that grows with the square of its nesting, so both are limited.
MAX_PAGE_BYTES = 8 << 20
MAX_PAGE_NESTING = 5000
# Common Crawl stores pages decoded, and in older crawls under headers that still say gzip or chunked.
_BARE_HTML = re.compile(rb"(?:[^\r\n]+\r?\n)*+\r?\n(?:\xef\xbb\xbf)?\s*<")
_NESTING_TAGS = (b"div", b"span", b"b>", b"i>", b"font", b"ul", b"table", b"section", b"blockquote")


def read_warc(stream: BinaryIO, reject: Reject, tally: Tally) -> Iterator[pa.Table]:
    """Tables of `text` and `url`."""
    texts: list[str] = []
    urls: list[str | None] = []
    size = 0
    window = Window(stream)
    for record in ArchiveIterator(window, parse_http=False, stream_detect=False):
        if record.record_type not in (WarcRecordType.conversion, WarcRecordType.response):
            _skip(record)
            continue
        url = record.headers.get("WARC-Target-URI", "").strip("<>")  # type: ignore[union-attr]
        if record.content_length > (MAX_PAGE_BYTES if record.is_http else MAX_RECORD_BYTES):
            tally.add("page too large", 1, [url])
            _skip(record)
            continue
        length = record.content_length
        record.freeze()
        _require_whole(record.content_length, length)
        try:
            text = _text(record, url, tally)
        except (OSError, ValueError) as error:
            reject(f"cannot be decoded ({error})", url)
            continue
        if text is not None:
            texts.append(text)
            urls.append(url or None)
            size += len(text)
        if size > BLOCK_BYTES:
            yield _table(texts, urls)
            texts, urls, size = [], [], 0
    # The parser takes the end of the file for the end of a record, wherever it falls.
    if window.read(1) or (window.tail and not window.tail.endswith((b"\n\r\n", b"\n\n"))):
        raise EOFError("its last record is cut off")
    yield _table(texts, urls)


def _table(texts: list[str], urls: list[str | None]) -> pa.Table:
    return pa.table({"text": pa.array(texts, pa.large_string()), "url": pa.array(urls, pa.large_string())})


def _skip(record: WarcRecord) -> None:
    _require_whole(record.consume(), record.content_length)


def _require_whole(found: int, expected: int) -> None:
    if found < expected:
        raise EOFError(f"a record has {found} of its {expected} bytes")


def _text(record: WarcRecord, url: str, tally: Tally) -> str | None:
    if record.record_type == WarcRecordType.conversion:
        return record.reader.read().decode()
    if record.is_http:
        response = record.reader.read()
        # The iterator loses its place if the content of its own record is replaced.
        record = WarcRecord()
        record.is_http = True
        record.set_bytes_content(response)
        record.parse_http(auto_decode="none" if _BARE_HTML.match(response) else "all", quirks_mode=True)
    kind = (record.http_content_type or "").lower() if record.is_http else ""
    if kind not in ("text/html", "application/xhtml+xml", "text/plain") or record.http_headers.status_code != 200:
        tally.add("not a text page", 1, [url])
        return None
    body = record.reader.read(MAX_PAGE_BYTES + 1)
    if len(body) > MAX_PAGE_BYTES or _nesting(body) > MAX_PAGE_NESTING:
        tally.add("page too large", 1, [url])
        return None
    page = bytes_to_str(body, record.http_charset or detect_encoding(body, from_html_meta=True) or "utf-8")
    if kind == "text/plain":
        return page
    return extract_plain_text(page, main_content=True, list_bullets=False, alt_texts=False)


def _nesting(body: bytes) -> int:
    """The deepest that the common containers nest."""
    if body.count(b"<") <= MAX_PAGE_NESTING:
        return 0
    depth = deepest = 0
    for tag in body.lower().split(b"<"):
        depth = max(0, depth + tag.startswith(_NESTING_TAGS) - (tag[:1] == b"/" and tag.startswith(_NESTING_TAGS, 1)))
        deepest = max(deepest, depth)
    return deepest

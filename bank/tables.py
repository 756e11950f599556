"""Named columns from CSV, TSV, JSON Lines and Parquet, and lines from text: streamed, or whole."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic_core import from_json

from sentbank.bank.columns import Column, find_columns
from sentbank.bank.delimited import read_delimited
from sentbank.bank.errors import SentbankError
from sentbank.bank.streams import (
    BLOCK_BYTES,
    MAX_RECORD_BYTES,
    Reject,
    excerpt,
    extension,
    is_seekable,
    line_blocks,
    open_input,
    refuse_long_record,
    split_lines,
)
from sentbank.bank.urls import public_name

__all__ = ["JSON_LINES", "PARQUET", "Column", "read_columns", "read_json_lines", "read_lines", "read_parquet"]

JSON_LINES = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
_SAMPLED_RECORDS = 100
_ABSENT = object()


def read_columns(url: str | os.PathLike[str], columns: Sequence[Column]) -> pa.Table:
    """Every row of a file, in order, as large_string columns named by role. Rows with nothing in them are left out.

    An ending that is not JSON Lines or Parquet means CSV or TSV. A malformed row is an error.
    """
    url = os.fspath(url)
    name = public_name(url)
    with open_input(url) as stream:
        if extension(name) in PARQUET:
            batches = read_parquet(stream, name, columns, seekable=is_seekable(url))
        else:
            read = read_json_lines if extension(name) in JSON_LINES else read_delimited
            batches = read(stream, name, columns, _refusal(name))
        empty = pa.schema([(column.role, pa.large_string()) for column in columns]).empty_table()
        return pa.concat_tables([empty, *batches]).combine_chunks()


def read_lines(url: str | os.PathLike[str]) -> pa.Array:
    """One large_string per line of a UTF-8 file, in order, blank lines included."""
    name = public_name(os.fspath(url))
    with open_input(os.fspath(url)) as stream:
        return split_lines(b"".join(line_blocks(stream, name, _refusal(name))))


def _refusal(name: str) -> Reject:
    def refuse(problem: str, record: str | bytes) -> None:
        raise SentbankError(f"A record in {name} {problem}: {excerpt(record)!r}. Correct it and try again.")

    return refuse


def read_json_lines(stream: BinaryIO, name: str, columns: Sequence[Column], reject: Reject) -> Iterator[pa.Table]:
    """A column may also be a key of a nested object, as in `metadata.url`."""
    keys: list[str | None] = []
    for block in line_blocks(stream, name, reject):
        records = _parse_objects(block, name, reject, first=not keys)
        if not records:
            continue
        present = dict.fromkeys(key for record in records[:_SAMPLED_RECORDS] for key in _dotted_keys(record))
        keys = keys or find_columns(columns, present, name)
        keys = [key or column.find(list(present)) for column, key in zip(columns, keys, strict=True)]
        cells = [_json_cells(records, column, key, reject) for column, key in zip(columns, keys, strict=True)]
        yield pa.table(cells, [column.role for column in columns])


def _parse_objects(block: bytes, name: str, reject: Reject, *, first: bool) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    for line in block.splitlines():
        try:
            record = from_json(line, cache_strings="keys")
        except ValueError as error:
            if first and not records and line.strip() in (b"[", b"{"):
                raise _not_json_lines(name) from None
            if "recursion limit" in str(error):
                reject("is nested deeper than the limit of 200 levels", line)
            elif line.strip():
                reject("is not valid JSON", line)
            continue
        if isinstance(record, dict):
            records.append(record)
        elif first and not records and isinstance(record, list) and line.strip() == block.strip():
            raise _not_json_lines(name)
        else:
            reject("is not a JSON object", line)
    return list(filter(None, records))


def _not_json_lines(name: str) -> SentbankError:
    return SentbankError(f"{name} is not JSON Lines. Write one object a line, as `jq -c '.[]'` does for an array.")


def _dotted_keys(record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        yield from (f"{key}.{inner}" for inner in _dotted_keys(value)) if isinstance(value, dict) else [key]


def _nested(record: Any, key: str) -> Any:
    for step in key.split("."):
        record = record.get(step, _ABSENT) if isinstance(record, dict) else _ABSENT
    return record


def _json_cells(records: list[dict[str, Any]], column: Column, key: str | None, reject: Reject) -> pa.Array:
    if key is None:
        return pa.nulls(len(records), pa.large_string())
    cells = [record[key] if key in record else _nested(record, key) for record in records]
    for row, value in enumerate(cells):
        if value is None or isinstance(value, str):
            continue
        cells[row] = None
        if isinstance(value, int | float) and not column.strings_only:
            cells[row] = pa.scalar(value).cast(pa.string()).as_py() if isinstance(value, float) else json.dumps(value)
        elif column.required and value == value:  # pandas writes a missing value as NaN.
            reject(f"has nothing usable under {key!r}", json.dumps(records[row], ensure_ascii=False))
    return pa.array(cells, pa.large_string())


def read_parquet(
    stream: BinaryIO, name: str, columns: Sequence[Column], *, seekable: bool, piece: int = 0, pieces: int = 1
) -> Iterator[pa.Table]:
    """The rows of one of `pieces` equal shares of the row groups."""
    with _random_access(stream, seekable) as source:
        file = pq.ParquetFile(source, page_checksum_verification=True)
        keys = find_columns(columns, file.schema_arrow.empty_table().flatten().column_names, name)
        groups = file.num_row_groups
        for group in range(groups * piece // pieces, groups * (piece + 1) // pieces):
            about = file.metadata.row_group(group)
            rows = min(8192, max(1, about.num_rows * BLOCK_BYTES // max(1, about.total_byte_size)))
            for batch in file.iter_batches(rows, [group], list(dict.fromkeys(filter(None, keys))), use_threads=False):
                table = pa.table(batch).flatten()
                cells = [_parquet_cells(table, column, key, name) for column, key in zip(columns, keys, strict=True)]
                yield pa.table(cells, [column.role for column in columns])


@contextmanager
def _random_access(stream: BinaryIO, seekable: bool) -> Iterator[Any]:
    if seekable:
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, BLOCK_BYTES)
        yield copy


def _parquet_cells(table: pa.Table, column: Column, key: str | None, name: str) -> pa.Array:
    if key is not None:
        cells = table[key].combine_chunks()
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        is_text = any(word in str(kind) for word in ("string", "binary", "null"))
        if not pa.types.is_nested(kind) and (is_text or not column.strings_only):
            cells = cells.cast(pa.large_string())
            if (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_RECORD_BYTES:
                refuse_long_record(name)
            return cells
        if column.required:
            raise SentbankError(f"Column {key!r} of {name} holds {kind}, not text. Name another with {column.option}.")
    return pa.nulls(len(table), pa.large_string())

"""Named columns from CSV, TSV, JSON Lines and Parquet, and lines from text: streamed, or whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sentbank.bank.columns import Column, find_columns
from sentbank.bank.delimited import read_delimited
from sentbank.bank.errors import SentbankError
from sentbank.bank.json_lines import read_json_lines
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
from sentbank.bank.urls import Location, public_name

JSON_LINES = (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")


def read_columns(url: Location, columns: Sequence[Column]) -> pa.Table:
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
            batches = read(stream, name, columns, refusal(name))
        empty = pa.schema([(column.role, pa.large_string()) for column in columns]).empty_table()
        return pa.concat_tables([empty, *batches]).combine_chunks()


def read_lines(url: Location) -> pa.Array:
    """One large_string per line of a UTF-8 file, in order, blank lines included."""
    name = public_name(url)
    with open_input(os.fspath(url)) as stream:
        return split_lines(b"".join(line_blocks(stream, name, refusal(name))))


def refusal(name: str) -> Reject:
    def refuse(problem: str, record: str | bytes) -> None:
        raise SentbankError(f"A record in {name} {problem}: {excerpt(record)!r}. Correct it and try again.")

    return refuse


def read_parquet(
    stream: BinaryIO, name: str, columns: Sequence[Column], *, seekable: bool, piece: int = 0, pieces: int = 1
) -> Iterator[pa.Table]:
    """The rows of one of `pieces` equal shares of the row groups."""
    with _random_access(stream, seekable) as source:
        file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False, buffer_size=BLOCK_BYTES)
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

"""Named columns from JSON Lines."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.json as pj
from pydantic_core import from_json

from sentbank.bank.columns import Column, find_columns
from sentbank.bank.errors import SentbankError
from sentbank.bank.streams import Reject, line_blocks

_SAMPLED_RECORDS = 100
# The limit of pydantic's parser.
_MAX_NESTING = 200
_ABSENT = object()


def read_json_lines(stream: BinaryIO, name: str, columns: Sequence[Column], reject: Reject) -> Iterator[pa.Table]:
    """A column may also be a key of a nested object, as in `metadata.url`."""
    keys: list[str | None] = []
    for block in line_blocks(stream, name, reject):
        first = not keys
        if first or None in keys:
            sample = islice(_objects(block, name, lambda *_: None, first=first), _SAMPLED_RECORDS)
            if present := list(dict.fromkeys(key for record in sample for key in _dotted_keys(record))):
                keys = keys or find_columns(columns, present, name)
                keys = [key or column.find(present) for column, key in zip(columns, keys, strict=True)]
        cells = _regular_cells(block, columns, keys) if keys else None
        if cells is None:
            if not (records := list(_objects(block, name, reject, first=first))):
                continue
            keys = keys or find_columns(columns, records[0], name)
            cells = [_cells(records, column, key, reject) for column, key in zip(columns, keys, strict=True)]
        yield pa.table(cells, [column.role for column in columns])


def _regular_cells(block: bytes, columns: Sequence[Column], keys: Sequence[str | None]) -> list[pa.Array] | None:
    """The columns by Arrow's parser, which is three times as fast. None if any record needs a closer look."""
    data = np.frombuffer(block, np.uint8)
    starts = np.append(0, np.flatnonzero(data[:-1] == ord("\n")) + 1)
    brackets = np.diff(np.searchsorted(np.flatnonzero(data | 0x20 == ord("{")), np.append(starts, len(data))))
    paths = [key.split(".") for key in keys if key]
    has_dot_in_name = any(key and "." in key and f'{key}"'.encode() in block for key in keys)
    # Arrow has its own limit on nesting, and does not care where lines end.
    if not block or brackets.max() > _MAX_NESTING or (data[starts] != ord("{")).any() or has_dot_in_name:
        return None
    parsing = pj.ParseOptions(pa.schema(_fields(paths)), unexpected_field_behavior="ignore")
    # The parser reads ahead on a thread, which must not be left holding Python's bytes when the interpreter exits.
    copy = pa.BufferOutputStream()
    copy.write(block)
    try:
        table = pj.read_json(copy.getvalue(), pj.ReadOptions(use_threads=False, block_size=len(block)), parsing)
        for _ in range(max(map(len, paths), default=1) - 1):
            table = table.flatten()
        cells = [table[key].combine_chunks() if key else pa.nulls(len(table), pa.large_string()) for key in keys]
    except (pa.ArrowException, KeyError):
        return None
    has_gaps = any(column.required and found.null_count for column, found in zip(columns, cells, strict=True))
    return None if has_gaps or len(table) != len(starts) else cells


def _fields(paths: Sequence[Sequence[str]]) -> list[pa.Field]:
    """Nested fields with a string at the end of each path."""
    inner = {name: [path[1:] for path in paths if path[0] == name and path[1:]] for name, *_ in paths}
    return [pa.field(name, pa.struct(_fields(rest)) if rest else pa.large_string()) for name, rest in inner.items()]


def _objects(block: bytes, name: str, reject: Reject, *, first: bool) -> Iterator[dict[str, Any]]:
    for line in (line for lines in io.BytesIO(block) for line in lines.splitlines()):
        try:
            record = from_json(line, cache_strings="keys")
        except ValueError as error:
            if first and line.strip() in (b"[", b"{"):
                raise _not_json_lines(name) from None
            if "recursion limit" in str(error):
                reject(f"is nested deeper than the limit of {_MAX_NESTING} levels", line)
            elif line.strip():
                reject("is not valid JSON", line)
            continue
        if isinstance(record, dict):
            first = False
            if record:
                yield record
        elif first and isinstance(record, list) and line.strip() == block.strip():
            raise _not_json_lines(name)
        else:
            reject("is not a JSON object", line)


def _not_json_lines(name: str) -> SentbankError:
    return SentbankError(f"{name} is not JSON Lines. Write one object a line, as `jq -c '.[]'` does for an array.")


def _dotted_keys(record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        yield from (f"{key}.{inner}" for inner in _dotted_keys(value)) if isinstance(value, dict) else [key]


def _nested(record: Any, key: str) -> Any:
    for step in key.split("."):
        record = record.get(step, _ABSENT) if isinstance(record, dict) else _ABSENT
    return record


def _cells(records: list[dict[str, Any]], column: Column, key: str | None, reject: Reject) -> pa.Array:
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

"""CSV and TSV as people and programs write them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import BinaryIO

import pyarrow as pa

from sentbank.bank.columns import Column, find_columns
from sentbank.bank.errors import SentbankError
from sentbank.bank.streams import BLOCK_BYTES, MAX_RECORD_BYTES, Reject, line_blocks, refuse_long_record

_SEPARATORS = "\t,;|"
_MAX_LINES_ABOVE_HEADER = 30
_SAMPLED_BLOCKS = 4
_QUOTED_FIELD = re.compile(r'(?<![^\t\r\n])"(?:[^"]++|"")*+(?:"(?![^\t\r\n])|\Z)')


def read_delimited(stream: BinaryIO, name: str, columns: Sequence[Column], reject: Reject) -> Iterator[pa.Table]:
    blocks = (io.StringIO(block.decode(), newline="") for block in line_blocks(stream, name, reject))
    sample = list(chain.from_iterable(islice(blocks, _SAMPLED_BLOCKS)))
    if not any(line.strip() for line in sample):
        return
    above, separator, header = _find_header(sample, columns)
    positions = [None if found is None else header.index(found) for found in find_columns(columns, header, name)]
    body = sample[above + 1 :]
    quoted = separator != "\t" or _uses_quoting(body, len(header))
    csv.field_size_limit(MAX_RECORD_BYTES)
    reader = csv.reader(
        chain(body, chain.from_iterable(blocks)),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=quoted and separator != "\t",
        strict=True,
    )
    rows: list[list[str]] = []
    size = 0
    while True:
        first_line = above + reader.line_num + 2
        try:
            row = next(reader, None)
        except csv.Error as error:
            if "field limit" in str(error):
                refuse_long_record(name)
            # Skipping this record would skip every row that its open quote swallowed.
            if above + reader.line_num + 1 > first_line or "end of data" in str(error):
                raise SentbankError(
                    f"{name} is truncated, or line {first_line} opens a quote that is not closed properly. "
                    'Inside a quoted field, write each quote twice ("").'
                ) from None
            reject(f"has a stray quote on line {first_line}", str(error))
            continue
        if row is None or size > BLOCK_BYTES:
            cells = [[None if at is None or at >= len(kept) else kept[at] for kept in rows] for at in positions]
            yield pa.table([pa.array(c, pa.large_string()) for c in cells], [column.role for column in columns])
            rows, size = [], 0
        if row is None:
            return
        if any(cell.strip() for cell in row[len(header) :]):
            reject(f"has {len(row)} fields on line {first_line}, under a header of {len(header)}", separator.join(row))
        elif row != header and (content := "".join(row).strip()):
            rows.append(row)
            size += len(content)


def _find_header(lines: Sequence[str], columns: Sequence[Column]) -> tuple[int, str, list[str]]:
    """The line, separator and cells that name the most wanted columns; failing that, the likeliest header."""
    options = [
        (number, separator, next(csv.reader([line[:65_536]], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER])
        for separator in _SEPARATORS
        if line.strip()
    ]
    required = [column for column in columns if column.required]

    def merit(option: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, cells = option
        return sum(column.find(cells) is not None for column in required), -number, len(cells)

    return max(options, key=merit, default=(0, "\t", []))


def _uses_quoting(lines: Sequence[str], width: int) -> bool:
    """Whether a TSV's quotes are syntax, as pandas and Excel write them, rather than part of the text."""
    text = "".join(lines)
    fields = _QUOTED_FIELD.findall(text)
    if not fields or '"' in _QUOTED_FIELD.sub("", text):
        return False
    # Stray quotes on two rows look like one field that spans both, but then each line is already a whole row.
    spanning = [field for field in fields if "\n" in field]
    if width == 1:
        return not spanning or any(field.endswith('"') for field in fields)
    return not spanning or any(line.count("\t") != width - 1 for line in lines if line.strip())

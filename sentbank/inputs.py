"""Reading texts that need no labels."""

import os

from sentbank.bank.columns import Column
from sentbank.bank.errors import SentbankError
from sentbank.bank.sources import DELIMITED
from sentbank.bank.streams import extension
from sentbank.bank.tables import JSON_LINES, PARQUET, read_columns, read_lines
from sentbank.bank.urls import public_name
from sentbank.train.tasks import TEXT_NAMES


def read_texts(file: str | os.PathLike[str], text_column: str | None) -> list[str]:
    """The text column of a table, row for row, or the lines of a text file that are not blank."""
    name = public_name(os.fspath(file))
    if text_column is not None or extension(name) in (*DELIMITED, *JSON_LINES, *PARQUET):
        column = read_columns(file, [Column("text", "--text-column", text_column, TEXT_NAMES)])["text"]
        texts = column.fill_null("").to_pylist()
    else:
        texts = [line for line in read_lines(file).to_pylist() if line.strip()]
    if not texts:
        raise SentbankError(f"{name} holds no text. Give a table with a text column, or one text on each line.")
    return list(texts)

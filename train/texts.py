"""Reading texts that need no labels."""

import pyarrow as pa

from sentbank.bank.columns import Column
from sentbank.bank.errors import SentbankError
from sentbank.bank.sources import DELIMITED
from sentbank.bank.streams import extension
from sentbank.bank.tables import JSON_LINES, PARQUET, read_columns, read_lines
from sentbank.bank.urls import Location, public_name
from sentbank.train.conll import is_conll
from sentbank.train.examples import TEXT_NAMES, read_examples


def read_rows(file: Location, text_column: str | None) -> pa.Array:
    """The text column of a table or the lines of a text file, one for one."""
    if not _is_table(file, text_column):
        return read_lines(file)
    column = read_columns(file, [Column("text", "--text-column", text_column, TEXT_NAMES)])["text"]
    return column.fill_null("").combine_chunks()


def read_texts(file: Location, text_column: str | None) -> list[str]:
    """Like `read_rows`, without the blank lines of a text file; or the sentences of a CoNLL file."""
    if text_column is None and is_conll(file):
        return read_examples(file).texts
    texts: list[str] = read_rows(file, text_column).to_pylist()
    if not _is_table(file, text_column):
        texts = [line for line in texts if line.strip()]
    if not texts:
        raise _no_text(file)
    return texts


def read_target(file: str, text_column: str | None) -> list[str]:
    """Each text once. `--text-column` is for the task's tables, so it does not make a table of a text file."""
    texts = read_texts(file, text_column if _is_table(file, None) else None)
    if not (texts := [text for text in dict.fromkeys(texts) if text.strip()]):
        raise _no_text(file)
    return texts


def _no_text(file: Location) -> SentbankError:
    name = public_name(file)
    return SentbankError(f"{name} holds no text. Give a table with a text column, or one text on each line.")


def _is_table(file: Location, text_column: str | None) -> bool:
    return text_column is not None or extension(public_name(file)) in (*DELIMITED, *JSON_LINES, *PARQUET)

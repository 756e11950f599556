"""Labelled texts, and reading them from tables and CoNLL files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sentbank.bank.columns import Column
from sentbank.bank.errors import SentbankError
from sentbank.bank.tables import read_columns
from sentbank.bank.urls import Location, public_name
from sentbank.train.conll import is_conll, read_conll

TEXT_NAMES = ("text", "sentence", "content", "review", "comment", "question", "tweet")
_LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment")
_ZEROS = re.compile(r"\.0+$")


@dataclass(frozen=True)
class Examples:
    """With `tagging`, a text is words with a space between each two, and its label is their IOB2 tags, with tabs."""

    texts: list[str]
    labels: list[str]
    tagging: bool = False

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def answers(self) -> list[str]:
        """What a model must give: each text's label, or each word's tag."""
        return [tag for tags in self.labels for tag in tags.split("\t")] if self.tagging else self.labels

    @property
    def groups(self) -> list[str]:
        """Each text's class. Tagged sentences are all of one."""
        return [""] * len(self) if self.tagging else self.labels

    def take(self, rows: Iterable[int]) -> "Examples":
        rows = sorted(rows)
        return Examples([self.texts[row] for row in rows], [self.labels[row] for row in rows], self.tagging)

    def rows_by_group(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Each group's rows, shuffled."""
        names, positions = np.unique(self.groups, return_inverse=True)
        return [rng.permutation(np.flatnonzero(positions == position)) for position in range(len(names))]


def read_examples(url: Location, *, text_column: str | None = None, label_column: str | None = None) -> Examples:
    """The rows of a CSV, TSV, JSON Lines or Parquet file, or the sentences of a CoNLL file. Labels become strings."""
    if text_column is None and label_column is None and is_conll(url):
        sentences = read_conll(url)
        texts = [" ".join(words) for words, _ in sentences]
        return Examples(texts, ["\t".join(tags) for _, tags in sentences], tagging=True)
    table = read_columns(
        url,
        [
            Column("text", "--text-column", text_column, TEXT_NAMES),
            Column("label", "--label-column", label_column, _LABEL_NAMES),
        ],
    )
    url = public_name(url)
    if len(table) == 0:
        raise SentbankError(f"{url} holds no examples. Give a file with a text and a label in each row.")
    texts, labels = (_strings(table.column(position), role, url) for position, role in enumerate(("text", "label")))
    # Spreadsheets write 1 as 1.0 in some rows.
    spellings = set(labels)
    whole = {label: short for label in spellings if (short := _ZEROS.sub("", label)).isdigit() and short in spellings}
    return Examples(texts, [whole.get(label, label) for label in labels])


def _strings(column: pa.ChunkedArray, role: str, url: str) -> list[str]:
    values = [(value or "").strip() for value in column.to_pylist()]
    if "" in values:
        raise SentbankError(f"Example {values.index('') + 1} of {url} has no {role}. Fill it in or remove the row.")
    return values

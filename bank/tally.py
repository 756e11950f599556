"""Counting what ingest leaves out, and why."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sentbank.bank.store import Record
from sentbank.bank.streams import excerpt

_EXAMPLES = 3


class Dropped(Record):
    rows: int = 0
    examples: tuple[str, ...] = ()


class Tally(dict[str, Dropped]):
    """What was dropped, by reason."""

    def add(self, reason: str, rows: int, examples: Iterable[str]) -> None:
        if rows:
            before = self.get(reason, Dropped())
            shown = tuple(dict.fromkeys([*before.examples, *examples]))[:_EXAMPLES]
            self[reason] = Dropped(rows=before.rows + rows, examples=shown)

    def add_texts(self, reason: str, texts: pa.Array, dropped: np.ndarray) -> None:
        rows = np.flatnonzero(dropped)
        self.add(reason, len(rows), (excerpt(texts[row].as_py() or "") for row in rows[:_EXAMPLES]))

    def absorb(self, other: dict[str, Dropped]) -> None:
        for reason, dropped in other.items():
            self.add(reason, dropped.rows, dropped.examples)

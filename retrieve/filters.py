"""Conditions on the sentences that a search returns."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.languages import require_known
from sentbank.bank.store import Record
from sentbank.index.restriction import Restriction, names_source


class Filter(Record):
    """All of the conditions hold for every result, and apply before the cut at k. None is required."""

    # Whole names, steps of a path (a file's name, a folder), or globs over either. A sentence needs one of them.
    sources: tuple[str, ...] = ()
    # Codes such as en or zh.
    languages: tuple[str, ...] = ()
    min_chars: int | None = None
    max_chars: int | None = None
    min_score: float | None = None

    def check(self, bank_sources: Callable[[], Sequence[str]]) -> None:
        """Refuse what can only be a mistake."""
        if min(self.min_chars or 0, self.max_chars or 0) < 0:
            raise SentbankError("--min-chars and --max-chars cannot be negative.")
        if self.max_chars is not None and (self.min_chars or 0) > self.max_chars:
            raise SentbankError(f"--min-chars {self.min_chars} is above --max-chars {self.max_chars}. Swap them.")
        if self.min_score is not None and not (math.isfinite(self.min_score) and -1 <= self.min_score <= 1):
            raise SentbankError(f"--min-score is a cosine from -1 to 1, not {self.min_score}.")
        require_known(self.languages)
        for pattern in self.sources:
            if not any(names_source(pattern, name) for name in bank_sources()):
                examples = ", ".join(bank_sources()[:3]) or "none"
                raise SentbankError(f"No source of the bank matches {pattern!r}. Its sources include: {examples}.")

    def restriction(self, deleted: np.ndarray) -> Restriction:
        return Restriction(deleted, self.sources, self.languages, self.min_chars, self.max_chars)

"""Files of sentence pairs, and what tuning an encoder on them returns."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa

from sentbank.bank.columns import Column
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record
from sentbank.bank.tables import read_columns
from sentbank.bank.urls import Location, public_name

_COLUMNS = {
    "first": ("sentence1", "anchor", "text1", "question1", "premise", "query"),
    "second": ("sentence2", "positive", "text2", "question2", "hypothesis", "paraphrase"),
    "negative": ("negative", "hard_negative", "sentence3"),
    "score": ("score", "similarity", "label", "is_duplicate"),
}
_PARAPHRASE_FROM = 0.8  # Of the highest score: 4 on the scale of STS, and 1 where scores are 0 or 1.


class Similarity(Record):
    """Correlations between cosines and the ratings of an STS file."""

    spearman: float
    pearson: float


class TunedEncoder(Record):
    path: str
    pairs: int
    before: Similarity | None
    after: Similarity | None

    def __str__(self) -> str:
        line = f"Tuned on {self.pairs:,} pairs. The encoder is in {self.path}."
        if not (self.before and self.after):
            return line
        return f"{line}\nSpearman on STS went from {self.before.spearman:.3f} to {self.after.spearman:.3f}."


@dataclass(frozen=True)
class Pairs:
    first: list[str]
    second: list[str]
    negatives: list[str]  # One for each pair, or none at all. So with the scores.
    scores: list[float]

    def families(self) -> np.ndarray:
        """A number for each pair, shared by those that a chain of common texts links."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        texts = pa.array(self.first + self.second, pa.large_string()).dictionary_encode().indices.to_numpy()
        ends = np.split(texts, 2)
        return connected_components(coo_array((np.ones(len(ends[0])), ends), shape=(len(texts),) * 2))[1][ends[0]]


def read_paraphrases(url: Location) -> Pairs:
    """A file's pairs, or if it has scores those that score as paraphrases."""
    pairs = _read_pairs(url, scored=False)
    if pairs.scores:
        alike = np.array(pairs.scores) >= _PARAPHRASE_FROM * max(*pairs.scores, 1e-9)
        first, second, negatives = (list(compress(texts, alike)) for texts in list(vars(pairs).values())[:3])
        pairs = Pairs(first, second, negatives, [])
    if not pairs.negatives and (not pairs.first or len(set(pairs.families())) < 2):
        raise SentbankError(f"{public_name(url)} needs paraphrases of at least two different sentences.")
    return pairs


def read_rated_pairs(url: Location) -> Pairs:
    pairs = _read_pairs(url, scored=True)
    if len(set(pairs.scores)) < 2:
        raise SentbankError(f"{public_name(url)} needs pairs with different scores.")
    return pairs


def _read_pairs(url: Location, *, scored: bool) -> Pairs:
    required = ("first", "second", "score") if scored else ("first", "second")
    columns = [Column(role, "one of those names", None, names, role in required) for role, names in _COLUMNS.items()]
    name, cells = public_name(url), []
    for role, column in read_columns(url, columns).to_pydict().items():
        values = [(value or "").strip() for value in column]
        if "" in values and (role in required or any(values)):
            raise SentbankError(f"Pair {values.index('') + 1} of {name} has no {role} value. Fill it in or remove it.")
        cells.append(values if any(values) else [])
    try:
        scores = np.asarray_chkfinite([float(score.replace(",", ".")) for score in cells[3]])
    except ValueError as error:
        raise SentbankError(f"{name} has a score that is not a number ({error}).") from None
    return Pairs(cells[0], cells[1], cells[2], scores.tolist())

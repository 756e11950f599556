"""What a search asks for."""

from dataclasses import dataclass, field

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.retrieve.filters import Filter

_LEAST_RERANKED = 100


def check_k(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise SentbankError(f"-k must be a whole number of at least 1, not {k!r}.")


@dataclass(frozen=True)
class Request:
    k: int = 10
    where: Filter = field(default_factory=Filter)
    # The true k best and their true cosines, however long that takes.
    exact: bool = False
    # Leave out any sentence that is a close copy of a better one.
    distinct: bool = False
    # `model` for the bank's full model, or a cross-encoder; and how many neighbours it chooses the k from.
    rerank: str | None = None
    rerank_depth: int | None = None
    # The queries are averages of many sentences.
    means: bool = False

    def __post_init__(self) -> None:
        check_k(self.k)
        if self.rerank_depth is not None and (self.rerank is None or self.rerank_depth < self.k):
            raise SentbankError(f"--rerank-depth goes with --rerank, and must be at least -k ({self.k}).")

    @property
    def depth(self) -> int:
        """How many neighbours the index must give."""
        return int(self.k) if self.rerank is None else self.rerank_depth or max(_LEAST_RERANKED, 2 * int(self.k))

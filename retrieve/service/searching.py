"""What runs beside the shards: searches in, plain rows out."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.retrieve.searcher import Searcher
from sentbank.retrieve.service.messages import MAX_LISTED_SOURCES, Refusal, Search

Rows = list[dict[str, Any]]
PROBE = Search(queries=["a sentence"], k=1)
_OPTION = re.compile(r"--([a-z-]+)")


class HeldSearcher:
    """Opens at the first call that can, so a failure to open reaches the caller and is not the last word."""

    def __init__(self, open_searcher: Callable[[], AbstractContextManager[Searcher]]) -> None:
        self._open_searcher = open_searcher
        self._searcher: Searcher | None = None
        self._opened = ExitStack()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._searcher is None:
            self._searcher = self._opened.enter_context(self._open_searcher())
        return function(self._searcher, *arguments)

    def close(self) -> None:
        self._opened.close()


@contextmanager
def in_this_process(
    open_version: Callable[[int], AbstractContextManager[Searcher]], version: int
) -> Iterator[Callable[..., Any]]:
    """With `open_version` bound, this deploys a version as one searcher that the callers take turns at."""
    turn = threading.Lock()

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        with turn:
            return held.call(function, *arguments)

    with closing(HeldSearcher(partial(open_version, version))) as held:
        yield call


def find(searcher: Searcher, searches: list[Search]) -> list[Rows]:
    """The rows of each search. They have equal settings."""
    first, texts = searches[0], [query for search in searches for query in search.queries]
    request = first.request
    sources = searcher.sources() if first.sources else []
    # Apart from the search, whose errors are the server's and worth another try.
    try:
        request.where.check(lambda: sources)
    except SentbankError as error:
        raise Refusal(422, _OPTION.sub(lambda option: option[1].replace("-", "_"), str(error))) from None
    table = searcher.search(texts, with_source=True, **vars(request))
    starts = [0, *accumulate(len(search.queries) for search in searches)]
    cuts = np.searchsorted(table["query"].to_numpy(), starts)
    rows = table.to_pylist()
    return [
        [row | {"query": row["query"] - start, "score": round(row["score"], 6)} for row in rows[begin:end]]
        for start, (begin, end) in zip(starts, pairwise(cuts), strict=False)
    ]


def first_sources(searcher: Searcher) -> list[str]:
    return searcher.sources()[:MAX_LISTED_SOURCES]

"""What callers send and get back, and how much of it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from sentbank.retrieve.filters import Filter
from sentbank.retrieve.request import Request
from sentbank.retrieve.reranking import OWN_MODEL

MAX_BODY_BYTES = 1 << 20
MAX_QUERIES = 1000
MAX_QUERY_CHARS = 2000
MAX_FILTER_NAMES = 100
MAX_LISTED_SOURCES = 1000

_Query = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUERY_CHARS)]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=4096)]
_Names = Annotated[list[_Name], Field(max_length=MAX_FILTER_NAMES, fail_fast=True)]
_Length = Annotated[int, Field(ge=0, lt=1 << 31)]


class Refusal(Exception):
    """A request that gets this HTTP status and message instead of an answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


@dataclass(frozen=True)
class Limits:
    """`max_results` bounds k times the queries of one request; `max_queue`, the requests in hand at once."""

    max_results: int
    max_queue: int


class Search(BaseModel):
    """Sentences to find neighbours for. Filters apply before the cut at k."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        json_schema_extra={"examples": [{"queries": ["The battery lasts all day."], "k": 5, "min_chars": 40}]},
    )

    queries: list[_Query] = Field(min_length=1, max_length=MAX_QUERIES, fail_fast=True)
    k: int = Field(default=10, ge=1, lt=1 << 31, description="Neighbours for each query.")
    sources: _Names = Field(default=[], description="Only sentences from these sources.")
    languages: _Names = Field(default=[], description="Only sentences in these languages, such as `en`.")
    min_chars: _Length | None = Field(default=None, description="Only sentences of at least this many characters.")
    max_chars: _Length | None = Field(default=None, description="Only sentences of at most this many characters.")
    min_score: float | None = Field(default=None, ge=-1, le=1, description="Only neighbours with at least this cosine.")
    distinct: bool = Field(default=False, description="Leave out close copies of better results.")
    # Not a name: callers must never choose what the server loads.
    rerank: bool = Field(default=False, description="Choose the k from a longer list with the bank's full model.")
    exact: bool = Field(default=False, description="Find the true neighbours and their true scores.")

    @property
    def results(self) -> int:
        """How many neighbours the index must give."""
        return self.request.depth * len(self.queries)

    @property
    def is_slow(self) -> bool:
        """Whether it may run a model over much of the bank, as finding ten sentences in a rare language does."""
        return bool(self.languages) or self.rerank or self.exact

    @property
    def settings(self) -> str:
        """Searches whose settings are equal can run as one."""
        return self.model_dump_json(exclude={"queries"})

    @property
    def request(self) -> Request:
        where = Filter(**self.model_dump(include=set(Filter.model_fields)))
        rerank = OWN_MODEL if self.rerank else None
        return Request(self.k, where, exact=self.exact, distinct=self.distinct, rerank=rerank)


class Neighbour(BaseModel):
    query: int = Field(description="The query's position in the request, from 0.")
    rank: int = Field(description="From 1, best first.")
    id: int
    score: float = Field(description="Cosine similarity.")
    text: str
    source: str


class Found(BaseModel):
    version: int = Field(description="The version of the bank that answered.")
    results: list[Neighbour]


class Info(BaseModel):
    bank: str = Field(description="The name of the bank's folder.")
    version: int
    sentences: int = Field(description="How many can be found.")
    encoder: str
    sources: list[str] = Field(description=f"The first {MAX_LISTED_SOURCES:,}.")
    max_results: int = Field(description="The most that k times the number of queries may be.")


class Health(BaseModel):
    status: str


class Problem(BaseModel):
    error: str = Field(description="The cause, and what to do about it.")

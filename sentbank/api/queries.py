"""The functions that query an index."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import pyarrow as pa

from sentbank.api.arguments import shard_opener, strings
from sentbank.bank.store import Store
from sentbank.bank.urls import Location
from sentbank.outputs import Saved, check_output, deliver_tables
from sentbank.train.texts import read_texts

if TYPE_CHECKING:
    from sentbank.retrieve.filters import Filter
    from sentbank.retrieve.searcher import Searcher

Names = Location | Sequence[Location]


def open_bank(
    bank: Location,
    *,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
    replicas: int = 1,
) -> AbstractContextManager[Searcher]:
    """Keep a bank's shards loaded for many searches: `with open_bank(path) as bank: bank.search(texts, k)`.

    Shards are held by Ray actors if there is a cluster, a number of `workers` or more than one of `replicas`, and
    otherwise by this process. Call the searcher from one thread at a time.
    """
    from sentbank.retrieve.searcher import open_searcher

    return open_searcher(Store(bank), shard_opener(address, workers, replicas), version)


def search(
    bank: Location,
    texts: str | Sequence[str] = (),
    *,
    queries: Location | None = None,
    k: int = 10,
    sources: Names = (),
    languages: Names = (),
    min_chars: int | None = None,
    max_chars: int | None = None,
    min_score: float | None = None,
    exact: bool = False,
    distinct: bool = False,
    rerank: Location | None = None,
    rerank_depth: int | None = None,
    with_source: bool = False,
    out: Location | None = None,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
) -> pa.Table | Saved:
    """The k nearest sentences of each text, then of each line of the file `queries`, or each row if it is a .npy.

    The columns are `query` (its position, from 0), `rank` (from 1), `id`, `score` (cosine) and `text`. Filters apply
    before the cut at k. `distinct` leaves out close copies of better results. `rerank` is `model`, for the bank's full
    model, or a cross-encoder; it chooses the k from `rerank_depth` neighbours, and gives the scores.
    """
    from sentbank.retrieve.neighbours import NEIGHBOURS
    from sentbank.retrieve.query_files import query_blocks
    from sentbank.retrieve.request import Request
    from sentbank.retrieve.searcher import RESULTS

    where = _filter(sources, languages, min_chars, max_chars, min_score)
    request = Request(k, where, exact, distinct, None if rerank is None else os.fspath(rerank), rerank_depth)
    check_output(out, ".parquet", bank, queries)
    blocks = query_blocks([texts] if isinstance(texts, str) else texts, None if queries is None else os.fspath(queries))
    schema = NEIGHBOURS if with_source else RESULTS
    with open_bank(bank, version=version, address=address, workers=workers) as searcher:
        return deliver_tables((table.select(schema.names) for table in searcher.stream(blocks, request)), schema, out)


def retrieve(
    bank: Location,
    *,
    train: Location,
    k: int,
    mode: str = "label-average",
    dev: Location | None = None,
    test: Location | None = None,
    keep_held_out: bool = False,
    any_length: bool = False,
    sources: Names = (),
    languages: Names = (),
    min_chars: int | None = None,
    max_chars: int | None = None,
    min_score: float | None = None,
    exact: bool = False,
    distinct: bool = False,
    text_column: str | None = None,
    label_column: str | None = None,
    out: Location | None = None,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
) -> pa.Table | Saved:
    """k distinct candidates for the task in `train`: `id`, `score`, `text` and `source`.

    `mode` is `label-average`, `all-average` or `per-sentence`. The sentences of `dev` and `test` and close copies of
    them are left out; unless `keep_held_out`, so are those of dev and test files beside `train`. Unless `any_length`,
    the candidates are as long as the task's texts.
    """
    from sentbank.retrieve.candidates import check_request, retrieve_candidates
    from sentbank.retrieve.query_files import held_out_files
    from sentbank.train.examples import read_examples

    check_request(k, mode)
    where = _filter(sources, languages, min_chars, max_chars, min_score)
    given = [os.fspath(file) for file in (dev, test) if file is not None]
    files = given if keep_held_out else held_out_files(os.fspath(train), given)
    check_output(out, ".parquet", bank, train, *files)
    if mode == "label-average":
        examples = read_examples(train, text_column=text_column, label_column=label_column)
        texts, labels = examples.texts, examples.groups
    else:
        texts, labels = read_texts(train, text_column), []
    held_out = [text for file in files for text in read_texts(file, text_column)]
    with open_bank(bank, version=version, address=address, workers=workers) as searcher:
        candidates = retrieve_candidates(
            searcher,
            texts,
            labels,
            k,
            mode,
            held_out,
            where=where,
            exact=exact,
            distinct=distinct,
            any_length=any_length,
        )
    return deliver_tables([candidates], candidates.schema, out)


def _filter(
    sources: Names, languages: Names, min_chars: int | None, max_chars: int | None, min_score: float | None
) -> Filter:
    from sentbank.retrieve.filters import Filter

    return Filter(
        sources=tuple(strings(sources)),
        languages=tuple(strings(languages)),
        min_chars=min_chars,
        max_chars=max_chars,
        min_score=min_score,
    )

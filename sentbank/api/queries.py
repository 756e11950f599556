"""The functions that query an index."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from sentbank.api.arguments import shard_opener
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.bank.tables import read_lines
from sentbank.inputs import read_texts
from sentbank.outputs import Location, Saved, check_output, deliver_tables

if TYPE_CHECKING:
    from sentbank.retrieve.searcher import Searcher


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
    out: Location | None = None,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
) -> pa.Table | Saved:
    """The k nearest sentences of each text, then of each line of the file `queries`.

    The columns are `query` (its position, from 0), `rank` (from 1), `id`, `score` (cosine) and `text`.
    """
    from sentbank.index.encoders.base import text_array
    from sentbank.retrieve.searcher import RESULTS, check_k

    check_k(k)
    check_output(out, ".parquet", bank, queries)
    asked = text_array([texts] if isinstance(texts, str) else texts)
    if queries is not None:
        asked = pa.concat_arrays([asked, read_lines(queries)])
    if not pc.any(pc.not_equal(pc.utf8_trim_whitespace(asked), "")).as_py():
        raise SentbankError("There is nothing to search for. Give a sentence, or --queries with one on each line.")
    with open_bank(bank, version=version, address=address, workers=workers) as searcher:
        return deliver_tables(searcher.search_batches(asked, k), RESULTS, out)


def retrieve(
    bank: Location,
    *,
    train: Location,
    k: int,
    mode: str = "label-average",
    dev: Location | None = None,
    test: Location | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    out: Location | None = None,
    version: int | None = None,
    address: str | None = None,
    workers: int | None = None,
) -> pa.Table | Saved:
    """k distinct candidates for the task in `train`: `id`, `score`, `text` and `source`.

    `mode` is `label-average`, `all-average` or `per-sentence`. The sentences of `dev` and `test` are left out.
    """
    from sentbank.retrieve.candidates import check_request, retrieve_candidates
    from sentbank.train.tasks import read_examples

    check_request(k, mode)
    check_output(out, ".parquet", bank, train, dev, test)
    if mode == "label-average":
        examples = read_examples(train, text_column=text_column, label_column=label_column)
        texts, labels = examples.texts, examples.labels
    else:
        texts, labels = read_texts(train, text_column), []
    held_out = [text for file in (dev, test) if file is not None for text in read_texts(file, text_column)]
    with open_bank(bank, version=version, address=address, workers=workers) as searcher:
        candidates = retrieve_candidates(searcher, texts, labels, k, mode, held_out)
    return deliver_tables([candidates], candidates.schema, out)

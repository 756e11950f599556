"""The Python twin of every command.

`bank` is a path or an fsspec URL. `address` names a Ray cluster; without it, work that needs Ray starts one in this
process, on loopback. With `out`, a result is streamed to that file and described by a `Saved`; without, it is returned.
A mistake raises `SentbankError`. Each function imports its own stage, so that none pays for the others.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import SCHEMA, live_sentences
from sentbank.bank.progress import progress_bar
from sentbank.bank.settings import IngestSettings
from sentbank.bank.store import Store
from sentbank.bank.tables import read_lines
from sentbank.cluster import connect
from sentbank.index.generation import Generation
from sentbank.inputs import read_texts
from sentbank.outputs import Location, Saved, check_output, deliver_tables, deliver_vectors
from sentbank.summary import BankInfo, summarise

if TYPE_CHECKING:
    from sentbank.bank.actors import RayWorkers
    from sentbank.bank.compact import CompactReport
    from sentbank.bank.delete import DeleteReport
    from sentbank.bank.ingest import IngestReport
    from sentbank.bank.verify import VerifyReport
    from sentbank.index.build import IndexReport
    from sentbank.retrieve.searcher import Searcher
    from sentbank.retrieve.shards import OpenShards
    from sentbank.train.results import TrainResult

_CLEANING = IngestSettings()


def demo(out: Location = "demo-out", *, address: str | None = None) -> TrainResult:
    """The whole job on real sample data. Needs the `demo` extra."""
    from sentbank.demo import run_demo

    return run_demo(out, address)


def ingest(
    bank: Location,
    sources: Location | Sequence[Location],
    *,
    text_column: str | None = None,
    lines: bool = False,
    languages: str | Sequence[str] = (),
    min_bytes: int = _CLEANING.min_bytes,
    max_chars: int = _CLEANING.max_chars,
    allow_changed: bool = False,
    address: str | None = None,
    workers: int | None = None,
) -> IngestReport:
    """Add the sentences of files, folders or globs. Rerunning resumes; new sources append.

    With `lines`, each line or row is one sentence and is kept whatever its length. A known file whose content or
    settings have changed is an error, unless `allow_changed`.
    """
    from sentbank.bank.ingest import ingest

    with _workers(address, workers) as pool:
        return ingest(
            Store(bank),
            _strings(sources),
            pool,
            text_column=text_column,
            lines=lines,
            languages=_strings(languages),
            min_bytes=min_bytes,
            max_chars=max_chars,
            allow_changed=allow_changed,
        )


def index(
    bank: Location,
    *,
    encoder: Location | None = None,
    shards: int | None = None,
    recall: float | None = None,
    rebuild: bool = False,
    address: str | None = None,
    workers: int | None = None,
) -> IndexReport:
    """Encode and index whatever is not indexed yet.

    `encoder` is a sentence-transformers model or folder, `static`, or `static:MODEL`. It and `recall` default to what
    the bank's index has, and for a first index to all-MiniLM-L6-v2 and 0.9.
    """
    from sentbank.index.build import build_index
    from sentbank.retrieve.tuning import tune

    name = None if encoder is None else os.fspath(encoder)
    tuner = partial(tune, _shard_opener(address, None))
    with _workers(address, workers) as pool:
        return build_index(Store(bank), pool, tuner, encoder=name, shards=shards, recall=recall, rebuild=rebuild)


def open_bank(
    bank: Location, *, version: int | None = None, address: str | None = None, workers: int | None = None
) -> AbstractContextManager[Searcher]:
    """Keep a bank's shards loaded for many searches: `with open_bank(path) as bank: bank.search(texts, k)`.

    Shards are held by Ray actors if there is a cluster or a number of `workers`, and otherwise by this process.
    """
    from sentbank.retrieve.searcher import open_searcher

    return open_searcher(Store(bank), _shard_opener(address, workers), version)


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


def train(
    bank: Location, *, out: Location, version: int | None = None, address: str | None = None, **settings: Any
) -> TrainResult:
    """Fine-tune a teacher, have it label retrieved sentences, and train a student on them.

    `settings` are the fields of `sentbank.train.settings.TrainSettings`: `train`, `dev`, `test`, `shots`, `seed`,
    `teacher`, `student` and so on. Writes `model/`, `metrics.json` and `report.html` under `out`.
    """
    from sentbank.retrieve.candidates import retrieve_candidates
    from sentbank.train.pipeline import self_train
    from sentbank.train.settings import TrainSettings

    chosen = TrainSettings(**settings)
    store = Store(bank)
    Generation.required(store, open_manifest(store, version))

    def find_candidates(*request: Any) -> pa.Table:
        with open_bank(bank, version=version, address=address) as searcher:
            return retrieve_candidates(searcher, *request)

    return self_train(chosen, out, find_candidates, partial(connect, address))


def predict(
    model: Location, file: Location, *, text_column: str | None = None, out: Location | None = None
) -> pa.Table | Saved:
    """`text`, `label` and `score` for each row of a table, or each line of a text file."""
    from sentbank.train.predict import predict

    check_output(out, ".parquet", file)
    table = predict(model, read_texts(file, text_column))
    return deliver_tables([table], table.schema, out)


def encode(
    file: Location,
    *,
    encoder: Location | None = None,
    bank: Location | None = None,
    as_query: bool = False,
    out: Location | None = None,
) -> np.ndarray | Saved:
    """A unit vector for each line of `file`, by `encoder` or by the encoder of `bank`'s index.

    `as_query` uses the model's prompt for queries, if it has one, instead of its prompt for documents.
    """
    from sentbank.index.encoders.load import bank_encoder
    from sentbank.index.encoders.prepare import DEFAULT_MODEL, named_encoder

    if encoder is not None and bank is not None:
        raise SentbankError("Give --encoder or --bank, not both: --bank uses that bank's own encoder.")
    check_output(out, ".npy", file)
    texts = read_lines(file)
    if bank is None:
        model = named_encoder(os.fspath(encoder or DEFAULT_MODEL))
    else:
        store = Store(bank)
        model = bank_encoder(store, Generation.required(store, open_manifest(store)).space.encoder, gpu=True)
    batches = model.encode_batches(texts, "Encoding", as_query=as_query)
    return deliver_vectors(batches, (len(texts), model.spec.dimensions), out)


def export(bank: Location, *, out: Location | None = None, version: int | None = None) -> pa.Table | Saved:
    """Every live sentence in id order: `id`, `text`, `source` and `url`."""
    check_output(out, ".parquet", bank)
    store = Store(bank)
    manifest = open_manifest(store, version)

    def tables() -> Iterator[pa.Table]:
        with progress_bar("Exporting", manifest.sentences, "sentences") as bar:
            for table in live_sentences(store, manifest):
                yield table
                bar.update(len(table))

    return deliver_tables(tables(), SCHEMA, out)


def info(bank: Location, *, version: int | None = None) -> BankInfo:
    """A bank's size, version and index."""
    return summarise(Store(bank), version)


def delete(
    bank: Location,
    *,
    ids: Sequence[int] = (),
    sources: Location | Sequence[Location] = (),
    urls: str | Sequence[str] = (),
    address: str | None = None,
) -> DeleteReport:
    """Hide sentences from every result of every version, by id, by source file or by URL pattern."""
    from sentbank.bank.delete import delete

    with _workers(address, None) as pool:
        return delete(Store(bank), pool, ids=ids, sources=_strings(sources), url_patterns=_strings(urls))


def compact(bank: Location, *, thorough: bool = False, address: str | None = None) -> CompactReport:
    """Remove deleted sentences and orphaned files from storage. With `thorough`, also every earlier version."""
    from sentbank.bank.compact import compact
    from sentbank.index.build import without_deleted

    store = Store(bank)
    with _workers(address, None) as pool:
        return compact(store, pool, partial(without_deleted, store, pool), thorough=thorough)


def verify(bank: Location, *, address: str | None = None) -> VerifyReport:
    """Check every checksum and count, and that sampled sentences of every shard find themselves."""
    from sentbank.bank.verify import verify
    from sentbank.retrieve.checks import check_index

    store = Store(bank)
    with _workers(address, None) as pool:
        report = verify(store, pool)
    if report.ok and (generation := Generation.of(manifest := open_manifest(store, report.version))):
        return report.model_copy(update={"damaged": tuple(check_index(store, manifest, generation))})
    return report


def _strings(values: Location | Sequence[Location]) -> list[str]:
    return [os.fspath(value) for value in ([values] if isinstance(values, str | os.PathLike) else values)]


def _workers(address: str | None, limit: int | None) -> RayWorkers:
    from sentbank.bank.actors import RayWorkers

    return RayWorkers(partial(connect, address), limit)


def _shard_opener(address: str | None, workers: int | None) -> OpenShards:
    """On one machine FAISS's own threads beat actors, and starting Ray takes longer than most searches."""
    if workers is None and not (address or os.environ.get("RAY_ADDRESS")):
        from sentbank.retrieve.shards import in_process

        return in_process
    from sentbank.retrieve.actors import on_actors

    return partial(on_actors, partial(connect, address), workers)

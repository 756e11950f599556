"""The functions that encode and index."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sentbank.api.arguments import shard_opener, strings, wants_ray, worker_pool
from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import open_manifest
from sentbank.bank.progress import summarised
from sentbank.bank.settings import IngestSettings
from sentbank.bank.store import Store
from sentbank.bank.threads import MAX_THREADS, cpu_threads, own_threads
from sentbank.bank.urls import Location
from sentbank.index.generation import Generation
from sentbank.index.layout import Sizing
from sentbank.outputs import Saved, check_output, deliver_vectors, new_file
from sentbank.summary import BankInfo, summarise
from sentbank.train.texts import read_rows

if TYPE_CHECKING:
    from sentbank.index.build import IndexReport
    from sentbank.index.forecast import Forecast


def index(
    bank: Location,
    *,
    encoder: Location | None = None,
    vectors: Location | None = None,
    factory: str | None = None,
    memory: str | int | None = None,
    shards: int | None = None,
    recall: float | None = None,
    rebuild: bool = False,
    address: str | None = None,
    workers: int | None = None,
) -> IndexReport:
    """Encode and index whatever is not indexed yet.

    `encoder` is a sentence-transformers model or folder, `static`, or `static:MODEL`. `vectors` is a .npy or Parquet
    file, or a glob, with a row for each sentence in the order of `export`; `encoder` then names their model.
    `factory` is a FAISS IVF-PQ string, and `memory` a budget for search such as "40GB". What is not given stays as the
    bank's index has it, and a first index has all-MiniLM-L6-v2 and a recall of 0.9.
    """
    from sentbank.index.build import build_index
    from sentbank.retrieve.tuning import tune

    tuner = partial(tune, shard_opener(address, None))
    threads = None if wants_ray(address, workers) else own_threads()
    # Given vectors need no model, so Ray gains only on more cores than threads can use.
    only_threads = threads if vectors is not None and cpu_threads() <= MAX_THREADS else None
    with summarised("index"), worker_pool(address, workers, bank, vectors) as pool:
        return build_index(
            Store(bank),
            only_threads or pool,
            tuner,
            encoder=None if encoder is None else os.fspath(encoder),
            vectors=None if vectors is None else os.fspath(vectors),
            factory=factory,
            memory=memory,
            shards=shards,
            recall=recall,
            rebuild=rebuild,
            for_little=threads,
        )


def plan(
    sources: Location | Sequence[Location],
    *,
    text_column: str | None = None,
    lines: bool = False,
    languages: str | Sequence[str] = (),
    encoder: Location | None = None,
    factory: str | None = None,
    memory: str | int | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    gpu_rate: float | None = None,
) -> Forecast:
    """What `ingest` and `index` would take with these options, from a sample of the sources. No bank is written.

    The hardware is this machine's, except as `cpus`, `gpus` and `gpu_rate` (sentences a second a GPU) describe another.
    """
    from sentbank.bank.survey import survey
    from sentbank.index.encoders.prepare import DEFAULT_MODEL
    from sentbank.index.forecast import check_hardware, forecast

    check_hardware(cpus, gpus, gpu_rate)
    sizing = Sizing.given(factory, memory)
    settings = IngestSettings(text_column=text_column, lines=lines, languages=tuple(strings(languages)))
    return forecast(
        survey(strings(sources), settings), os.fspath(encoder or DEFAULT_MODEL), sizing, cpus, gpus, gpu_rate
    )


def encode(
    file: Location,
    *,
    encoder: Location | None = None,
    bank: Location | None = None,
    as_query: bool = False,
    text_column: str | None = None,
    out: Location | None = None,
) -> np.ndarray | Saved:
    """A unit vector for each line of a text file or row of a table, by `encoder` or by the encoder of `bank`'s index.

    `out` is a .npy file, or a Parquet file of `text` and `vector`.
    `as_query` uses the model's prompt for queries, if it has one, instead of its prompt for documents.
    """
    from sentbank.index.encoders.load import bank_encoder
    from sentbank.index.encoders.prepare import DEFAULT_MODEL, named_encoder

    if encoder is not None and bank is not None:
        raise SentbankError("Give --encoder or --bank, not both: --bank uses that bank's own encoder.")
    check_output(out, (".npy", ".parquet"), file, bank)
    texts = read_rows(file, text_column)
    if bank is None:
        model = named_encoder(os.fspath(encoder or DEFAULT_MODEL))
    else:
        store = Store(bank)
        if not (files := Generation.required(store, open_manifest(store)).space.encoder):
            raise SentbankError(f"The index of {store.url} was built from given vectors, so it has no encoder.")
        model = bank_encoder(store, files, gpu=True)
    batches = model.encode_batches(texts, "Encoding", as_query=as_query)
    return deliver_vectors(batches, texts, model.spec.dimensions, out)


def export_index(bank: Location, *, out: Location, shard: int | None = None, version: int | None = None) -> Saved:
    """Write one shard, numbered from 0, or all as one: a FAISS file that takes unit vectors and gives sentence ids."""
    from sentbank.index.faiss_files import write_standard

    check_output(out, ".faiss", bank)
    store = Store(bank)
    generation = Generation.required(store, open_manifest(store, version))
    shards = generation.shards
    if shard is not None:
        if not 0 <= shard < len(shards):
            raise SentbankError(f"--shard must be from 0 to {len(shards) - 1}, not {shard}.")
        shards = (shards[shard],)
    with new_file(out) as file:
        rows = write_standard(file, store, generation.space.codebook, shards, generation.tuning.plans[0].probes)
    return Saved(path=Store(out).url, rows=rows)


def info(bank: Location, *, version: int | None = None) -> BankInfo:
    """A bank's size, version and index."""
    return summarise(Store(bank), version)

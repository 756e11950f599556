"""The functions that encode and index."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sentbank.api.arguments import shard_opener, worker_pool
from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store
from sentbank.bank.tables import read_lines
from sentbank.index.generation import Generation
from sentbank.outputs import Location, Saved, check_output, deliver_vectors
from sentbank.summary import BankInfo, summarise

if TYPE_CHECKING:
    from sentbank.index.build import IndexReport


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
    tuner = partial(tune, shard_opener(address, None))
    with worker_pool(address, workers) as pool:
        return build_index(Store(bank), pool, tuner, encoder=name, shards=shards, recall=recall, rebuild=rebuild)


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


def info(bank: Location, *, version: int | None = None) -> BankInfo:
    """A bank's size, version and index."""
    return summarise(Store(bank), version)

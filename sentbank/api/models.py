"""The functions that train and use a student."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sentbank.api.queries import open_bank
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store
from sentbank.cluster import connect
from sentbank.index.generation import Generation
from sentbank.inputs import read_texts
from sentbank.outputs import Location, Saved, check_output, deliver_tables

if TYPE_CHECKING:
    from sentbank.train.results import TrainResult


def demo(out: Location = "demo-out", *, address: str | None = None) -> TrainResult:
    """The whole job on real sample data. Needs the `demo` extra."""
    from sentbank.demo import run_demo

    return run_demo(out, address)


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

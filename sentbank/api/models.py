"""The functions that train, use and export models."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sentbank.api.queries import open_bank
from sentbank.bank.manifest import open_manifest
from sentbank.bank.progress import summarised
from sentbank.bank.store import Store, fingerprint
from sentbank.bank.urls import Location
from sentbank.cluster import connect
from sentbank.index.generation import Generation
from sentbank.outputs import Saved, check_output, deliver_tables, new_file
from sentbank.train.texts import read_texts

if TYPE_CHECKING:
    from sentbank.retrieve.searcher import Searcher
    from sentbank.train.onnx_export import ExportedModel
    from sentbank.train.pairs import TunedEncoder
    from sentbank.train.results import TrainResult
    from sentbank.train.retrieval import Bank


def demo(out: Location = "demo-out", *, address: str | None = None) -> TrainResult:
    """The whole job on real sample data. Needs the `demo` extra."""
    from sentbank.demo import run_demo

    return run_demo(out, address)


def train(
    bank: Location, *, out: Location, version: int | None = None, address: str | None = None, **settings: Any
) -> TrainResult:
    """Make a teacher, have it label retrieved sentences, and train a student on them.

    `settings` are the fields of `sentbank.train.settings.TrainSettings`: `train`, `dev`, `test`, `shots`, `seed`,
    `teacher`, `student` and so on. Writes `model/`, `metrics.json` and `report.html` under `out`.
    """
    from sentbank.train.pipeline import on_ray, self_train
    from sentbank.train.settings import TrainSettings

    chosen, run_job = TrainSettings(**settings), partial(on_ray, partial(connect, address))
    with summarised("train"):
        return self_train(chosen, out, bank_for_training(bank, version, address), run_job)


def bank_for_training(bank: Location, version: int | None = None, address: str | None = None) -> Bank:
    from sentbank.retrieve.candidates import random_candidates, retrieve_candidates
    from sentbank.train.retrieval import Bank

    store, held = Store(bank), ExitStack()
    manifest = open_manifest(store, version)
    Generation.required(store, manifest)

    @cache
    def searcher() -> Searcher:
        held.callback(searcher.cache_clear)
        return held.enter_context(open_bank(bank, version=manifest.version, address=address))

    def find(texts: list[str], labels: list[str], k: int, mode: str, exclude: list[str]) -> pa.Table:
        if mode == "random":
            return random_candidates(store, manifest, k, exclude)
        return retrieve_candidates(searcher(), texts, labels, k, mode, exclude)

    return Bank(find, fingerprint(manifest), held)


def predict(
    model: Location, file: Location, *, text_column: str | None = None, out: Location | None = None
) -> pa.Table | Saved:
    """`text`, `label` and `score` for each row of a table or line of a text file; from a tagger, `entities`."""
    from sentbank.train.predict import predict

    check_output(out, ".parquet", file)
    table = predict(model, read_texts(file, text_column))
    return deliver_tables([table], table.schema, out)


def export_model(model: Location, *, out: Location) -> ExportedModel:
    """Write a trained model as an ONNX graph, once its logits have been checked against the model's own."""
    from sentbank.train.onnx_export import ExportedModel, onnx_graph

    check_output(out, ".onnx")
    content, labels, difference = onnx_graph(model)
    with new_file(out) as file:
        file.write(content)
    return ExportedModel(path=Store(out).url, labels=labels, largest_difference=difference)


def tune_encoder(
    pairs: Location,
    *,
    out: Location,
    encoder: Location | None = None,
    sts: Location | None = None,
    loss: str = "margin",
    epochs: int = 1,
    learning_rate: float = 2e-5,
    batch_size: int = 32,
) -> TunedEncoder:
    """Tune a sentence encoder on paraphrase pairs, and write it to the new folder `out`, for `index` to use.

    `encoder` is all-MiniLM-L6-v2 by default. With `sts`, a file of rated pairs, it is scored before and after.
    """
    from sentbank.train.encoder_tuning import tune_encoder
    from sentbank.train.loop import Schedule

    schedule = Schedule(learning_rate=learning_rate, epochs=epochs, batch_size=batch_size, seed=0)
    return tune_encoder(pairs, out, encoder, sts, loss, schedule)

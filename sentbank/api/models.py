"""The functions that train, use and export models."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sentbank.api.queries import open_bank
from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store
from sentbank.cluster import connect
from sentbank.index.encoders.prepare import DEFAULT_MODEL, EncoderName
from sentbank.index.generation import Generation
from sentbank.outputs import Location, Saved, check_output, deliver_tables, new_file
from sentbank.train.texts import read_texts

if TYPE_CHECKING:
    from sentbank.train.onnx_export import ExportedModel
    from sentbank.train.pairs import TunedEncoder
    from sentbank.train.pipeline import FindCandidates
    from sentbank.train.results import TrainResult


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

    chosen = TrainSettings(**settings)
    run_job = partial(on_ray, partial(connect, address))
    return self_train(chosen, out, candidate_finder(bank, version, address), run_job)


def candidate_finder(bank: Location, version: int | None = None, address: str | None = None) -> FindCandidates:
    from sentbank.retrieve.candidates import random_candidates, retrieve_candidates

    store = Store(bank)
    manifest = open_manifest(store, version)
    Generation.required(store, manifest)

    def find(texts: list[str], labels: list[str], k: int, mode: str, exclude: list[str]) -> pa.Table:
        if mode == "random":
            return random_candidates(store, manifest, k, exclude)
        # Closed again at once, because its actors would hold resources that the training job needs.
        with open_bank(bank, version=manifest.version, address=address) as searcher:
            return retrieve_candidates(searcher, texts, labels, k, mode, exclude)

    return find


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
    encoder: Location = DEFAULT_MODEL,
    sts: Location | None = None,
    loss: str = "margin",
    epochs: int = 1,
    learning_rate: float = 2e-5,
    batch_size: int = 32,
) -> TunedEncoder:
    """Tune a sentence encoder on paraphrase pairs, and write it to the new folder `out`, for `index` to use.

    With `sts`, a file of rated pairs, it is scored before and after.
    """
    from sentbank.train.pairs import TunedEncoder, read_paraphrases, read_rated_pairs

    name, folder = EncoderName.parse(os.fspath(encoder)), Store(out)
    if name.static:
        raise SentbankError(f"A static encoder is made from a model. Tune {name.model}, then index with static:DIR.")
    if loss not in ("margin", "ranking"):
        raise SentbankError(f"--loss should be 'margin' or 'ranking', not {loss!r}.")
    if not (epochs >= 1 and batch_size >= 1 and 0 < learning_rate < 1):
        raise SentbankError("--epochs and --batch-size should be at least 1, and --learning-rate between 0 and 1.")
    if not folder.is_local or not os.fspath(out) or folder.names(""):
        raise SentbankError(f"--out {folder.url} should be a new or empty folder on this machine.")
    paraphrases, rated = read_paraphrases(pairs), read_rated_pairs(sts) if sts else None

    from sentbank.train.encoder_tuning import EncoderTuner
    from sentbank.train.events import Display
    from sentbank.train.loop import Schedule
    from sentbank.train.team import Team

    tuner = EncoderTuner(name.model, Team.on_this_machine(Display()))
    before = tuner.similarity(rated) if rated else None
    schedule = Schedule(learning_rate=learning_rate, epochs=epochs, batch_size=batch_size, seed=0, whole_batches=True)
    tuner.tune(paraphrases, loss, schedule)
    tuner.save(Path(folder.root))
    after = tuner.similarity(rated) if rated else None
    return TunedEncoder(path=folder.url, pairs=len(paraphrases.first), before=before, after=after)

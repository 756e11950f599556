"""Labelling texts with a trained classifier or tagger, in this process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Store
from sentbank.bank.urls import Location
from sentbank.train.batches import Ragged
from sentbank.train.run_folder import MODEL
from sentbank.train.tags import entities, spaced, word_spans

SCHEMA = pa.schema([("text", pa.large_string()), ("label", pa.string()), ("score", pa.float32())])
_ENTITY = {"text": pa.string(), "label": pa.string(), "start": pa.int32(), "end": pa.int32(), "score": pa.float32()}
TAGGED_SCHEMA = pa.schema([("text", pa.large_string()), ("entities", pa.list_(pa.struct(_ENTITY)))])
# Enough to make batches of equal length, and few enough for the bar to move.
_TEXTS_AT_ONCE = {"cpu": 2048, "cuda": 65_536}


def predict(model_folder: Location, texts: Sequence[str]) -> pa.Table:
    """Each text's likeliest label and its probability, or its entities, in order. The folder may be an fsspec URL."""
    if isinstance(texts, str):
        raise SentbankError("predict takes a list of texts, not one string.")
    with on_this_machine(model_folder) as folder:
        import torch

        from sentbank.train.models import open_predictor
        from sentbank.train.team import Team

        model = open_predictor(folder)
        team = Team.on_this_machine()
        describe, schema = (_tagged, TAGGED_SCHEMA) if model.tagging else (_classified, SCHEMA)
        step, tables = _TEXTS_AT_ONCE[team.device.type], [schema.empty_table()]
        with progress_bar("Predicting", len(texts), "texts") as bar:
            for start in range(0, len(texts), step):
                piece = list(texts[start : start + step])
                logits = model.logits(list(map(spaced, piece)) if model.tagging else piece, team)
                probabilities = torch.from_numpy(logits).softmax(dim=1).numpy()
                tables.append(pa.table(describe(piece, probabilities, model.classes), schema=schema))
                bar.update(len(piece))
    return pa.concat_tables(tables)


def _classified(texts: list[str], probabilities: np.ndarray, classes: list[str]) -> list[object]:
    return [texts, pa.array(classes).take(probabilities.argmax(axis=1)), probabilities.max(axis=1)]


def _tagged(texts: list[str], probabilities: np.ndarray, classes: list[str]) -> list[object]:
    spans = [word_spans(text) or [(0, 0)] for text in texts]
    found: list[list[tuple[str, str, int, int, float]]] = [[] for _ in texts]
    for row, words in enumerate(Ragged(np.array(list(map(len, spans)))).split(probabilities)):
        for kind, first, last in entities([classes[tag] for tag in words.argmax(axis=1)]):
            start, end = spans[row][first][0], spans[row][last - 1][1]
            if end > start:
                found[row].append((texts[row][start:end], kind, start, end, words[first:last].max(axis=1).mean()))
    return [texts, found]


@contextmanager
def on_this_machine(url: Location) -> Iterator[Path]:
    store = Store(url)
    names = store.names("")
    if "config.json" not in names:
        fix = f"Did you mean its {MODEL}/ folder?" if MODEL in names else f"Give the {MODEL}/ folder of a training run."
        raise SentbankError(f"There is no model at {store.url}. {fix}")
    if store.is_local:
        yield Path(store.root)
        return
    with TemporaryDirectory(prefix="sentbank-") as copy:
        with store.reaching():
            store.fs.get(f"{store.root}/", copy, recursive=True)
        yield Path(copy)

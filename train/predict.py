"""Labelling texts with a trained classifier, in this process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Store
from sentbank.train.run_folder import MODEL

SCHEMA = pa.schema([("text", pa.large_string()), ("label", pa.string()), ("score", pa.float32())])
# Enough to make batches of equal length, and few enough for the bar to move.
_TEXTS_AT_ONCE = {"cpu": 2048, "cuda": 65_536}


def predict(model_folder: str | os.PathLike[str], texts: Sequence[str]) -> pa.Table:
    """Each text's likeliest label and that label's probability, in order. The folder may be an fsspec URL."""
    if isinstance(texts, str):
        raise SentbankError("predict takes a list of texts, not one string.")
    with _on_this_machine(model_folder) as folder:
        import torch

        from sentbank.train.models import Classifier
        from sentbank.train.team import Team

        model = Classifier.open(folder)
        team = Team(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        classes, step = pa.array(model.classes), _TEXTS_AT_ONCE[team.device.type]
        tables = [SCHEMA.empty_table()]
        with progress_bar("Predicting", len(texts), "texts") as bar:
            for start in range(0, len(texts), step):
                piece = list(texts[start : start + step])
                probabilities = torch.from_numpy(model.logits(piece, team)).softmax(dim=1).numpy()
                labels = classes.take(np.argmax(probabilities, axis=1))
                tables.append(pa.table([piece, labels, probabilities.max(axis=1)], schema=SCHEMA))
                bar.update(len(piece))
    return pa.concat_tables(tables)


@contextmanager
def _on_this_machine(url: str | os.PathLike[str]) -> Iterator[Path]:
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

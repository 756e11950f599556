"""The folder that `--out` names, local or remote: finished stages under `stages/`, and the results beside them."""

import io
import os
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.store import Blob, Record, Store, filesystem
from sentbank.bank.urls import Location, public_name

MODEL = "model"
METRICS = "metrics.json"
REPORT = "report.html"
PSEUDO_LABELS = "pseudo_labels.parquet"
_STAGES = "stages"
_OWNED = (MODEL, METRICS, REPORT, PSEUDO_LABELS, _STAGES)
_MARK = f"{_STAGES}/sentbank.txt"
# One file of each kind that a run writes and `ingest` would take.
READABLE_AS_CORPUS = (METRICS, PSEUDO_LABELS, _MARK)


class Receipt(Record):
    """Written last: a stage without one has not finished."""

    files: dict[str, Blob]
    seconds: float


class RunFolder:
    def __init__(self, url: Location) -> None:
        if not os.fspath(url):
            raise SentbankError("--out is empty. Name a folder for the results.")
        self.store = Store(url)
        self.url = self.store.url

    def check_nothing_is_at_risk(self, inputs: Iterable[str]) -> None:
        """A run may replace the results of an earlier run, and nothing else."""
        store = self.store
        ancestors = map(str, Path(store.root).parents) if store.is_local else ()
        with store.reaching():
            blocked = any(map(store.fs.isfile, (store.root, *ancestors)))
        if blocked:
            raise SentbankError(f"--out {self.url} is a file, or lies under one. Name a folder.")
        if not self.is_claimed() and (taken := [name for name in store.names("") if name in _OWNED]):
            raise SentbankError(f"{self.url}/{taken[0]} exists, and training would replace it. Choose another --out.")
        for url in inputs:
            fs, path = filesystem(url)
            owned = [store.locate(name) for name in _OWNED]
            if store.is_local:
                path, owned = os.path.realpath(path), [os.path.realpath(place) for place in owned]
            if fs.protocol == store.fs.protocol and any(Path(path).is_relative_to(place) for place in owned):
                raise SentbankError(f"Training would replace its own input, {public_name(url)}. Choose another --out.")

    def is_claimed(self) -> bool:
        return self.store.read(_MARK) is not None

    def claim(self) -> None:
        self.store.write(_MARK, b"Finished stages of `sentbank train`, kept so that a rerun can skip them.\n")

    def finished(self, stage: str) -> Receipt | None:
        """The stage's receipt, if it has one and its files are intact."""
        try:
            receipt = self.receipt(stage)
            for blob in receipt.files.values():
                self.store.check(blob)
        except (ValidationError, DamagedError):
            return None
        return receipt

    def receipt(self, stage: str) -> Receipt:
        return Receipt.model_validate_json(self.store.read(f"{_STAGES}/{stage}/receipt.json") or b"")

    def commit(self, stage: str, folder: Path, seconds: float) -> None:
        files = {
            path.relative_to(folder).as_posix(): self.store.put_file(f"{_STAGES}/{stage}", path.suffix, path)
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        }
        receipt = Receipt(files=files, seconds=seconds)
        self.store.write(f"{_STAGES}/{stage}/receipt.json", receipt.model_dump_json().encode())
        self.store.remove(self.checkpoints(stage))

    def checkpoints(self, stage: str) -> str:
        """The folder in `store` where an unfinished stage saves its progress."""
        return f"{_STAGES}/{stage}/checkpoints"

    def fetch(self, stage: str, folder: Path) -> None:
        for name, blob in self.receipt(stage).files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(self.store.get(blob))

    def holds(self, stage: str, name: str) -> bool:
        return name in self.receipt(stage).files

    def read(self, stage: str, name: str) -> bytes:
        return self.store.get(self.receipt(stage).files[name])

    def array(self, stage: str, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.read(stage, name)), allow_pickle=False)

    def publish(self, model_stage: str, *, metrics: str, report: str, pseudo_labels: bytes) -> None:
        """The metrics go first and come back last, so they never describe another model than the one beside them."""
        for name in (METRICS, REPORT, PSEUDO_LABELS, MODEL):
            self.store.remove(name)
        for name, blob in self.receipt(model_stage).files.items():
            if name.startswith(f"{MODEL}/"):
                self.store.write(name, self.store.get(blob))
        self.store.write(PSEUDO_LABELS, pseudo_labels)
        self.store.write(REPORT, report.encode())
        self.store.write(METRICS, metrics.encode())

    def drop_stages_except(self, stages: Collection[str]) -> None:
        for name in self.store.names(_STAGES):
            if name not in stages and f"{_STAGES}/{name}" != _MARK:
                self.store.remove(f"{_STAGES}/{name}")

"""A run's unlabelled text. What the bank gave is kept as a stage, so that a rerun need not open the bank."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import fingerprint
from sentbank.bank.urls import public_name
from sentbank.bank.usage import step
from sentbank.train.examples import Examples
from sentbank.train.run_folder import RunFolder
from sentbank.train.settings import TrainSettings
from sentbank.train.tags import spaced
from sentbank.train.tasks import Task

_CANDIDATES = pa.schema({"id": pa.int64(), "text": pa.large_string(), "score": pa.float32(), "source": pa.string()})
_FILE = "candidates.parquet"


@dataclass(frozen=True)
class Bank:
    """A bank as training sees it."""

    # (texts, labels, k, mode, texts to leave out) -> at most k distinct sentences: id, text, score, source.
    find: Callable[[list[str], list[str], int, str, list[str]], pa.Table]
    state: str  # Changes whenever the same question could get another answer.
    held: ExitStack = field(default_factory=ExitStack)  # What `find` has opened. Training needs that memory.


class Retrieval:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._unsaved: dict[str, float] = {}  # The seconds that each took.
        self.stages: dict[str, pa.Table] = {}

    def candidates(self, task: Task, settings: TrainSettings, bank: Bank) -> tuple[pa.Table, float]:
        """The target's own text, which has no id or score, then the bank's; and the seconds that fetching took."""
        source, seconds = public_name(settings.target_text or ""), 0.0
        found = pa.Table.from_pylist([{"text": text, "source": source} for text in task.target], _CANDIDATES)
        if settings.candidates:
            fetched, seconds = self._fetch(task, settings, bank)
            found = pa.concat_tables([found, fetched])
        if len(found) == 0:
            raise SentbankError("The bank has no sentences besides the dev and test examples. Ingest more text.")
        if task.gold.tagging:
            found = found.set_column(1, "text", pa.array(map(spaced, found["text"].to_pylist()), pa.large_string()))
        return found, seconds

    def keep(self) -> None:
        """Call once the run's folder has been claimed."""
        while self._unsaved:
            stage, seconds = self._unsaved.popitem()
            with TemporaryDirectory(prefix="sentbank-") as folder:
                pq.write_table(self.stages[stage], Path(folder, _FILE), compression="zstd")
                self._run.commit(stage, Path(folder), seconds)

    def _fetch(self, task: Task, settings: TrainSettings, bank: Bank) -> tuple[pa.Table, float]:
        """What is like the target, or without one like the gold texts."""
        queries = Examples(task.target, [""] * len(task.target)) if task.target else task.gold
        if settings.mode == "per-sentence":  # Further queries would get no turn.
            queries = queries.take(np.random.default_rng(0).permutation(len(queries))[: settings.candidates])
        unseen = list(dict.fromkeys(task.dev.texts + task.scored.texts))
        question = (queries.texts, queries.groups, settings.candidates, settings.mode, unseen)
        stage = "retrieval-" + fingerprint(bank.state, question)
        if stage in self.stages:  # Another seed asked the same.
            return self.stages[stage], 0
        if receipt := self._run.finished(stage):
            table, seconds = pq.ParquetFile(pa.BufferReader(self._run.read(stage, _FILE))).read(), receipt.seconds
        else:
            started = time.monotonic()
            with step("Retrieving", "sentences") as count:
                # In id order, stages keep their names when scores differ in the last digit.
                table = bank.find(*question).sort_by("id").select(_CANDIDATES.names).cast(_CANDIDATES)
                count(len(table))
            seconds = self._unsaved[stage] = time.monotonic() - started
        self.stages[stage] = table
        return table, seconds

"""Ingest's first pass: a unit of source files becomes runs, each a bounded batch of sentences with their keys."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, ValidationError

from sentbank.bank.cleaning import clean_sentences
from sentbank.bank.documents import read_batches
from sentbank.bank.keys import KEYED_ID, sentence_keys, slot_bounds, unique_keys
from sentbank.bank.settings import IngestSettings
from sentbank.bank.slices import Sliced, write_slices
from sentbank.bank.sources import Unit, local_checksum, require_unchanged
from sentbank.bank.store import Blob, Record, Store, fingerprint
from sentbank.bank.strings import string_bytes
from sentbank.bank.tally import Dropped, Tally
from sentbank.bank.urls import USERINFO

RUN_BYTES = 40 << 20
_RUN_ROWS = 750_000
# Each sentence of a document repeats its URL.
MAX_URL_CHARS = 2048
_IPC = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Run(Record):
    """Sentences in source order, copies included. The distinct ones are numbered from 0, as they first appear.

    `sentences` has `number`, `text`, `source` and `url`. `keys` has each distinct key and its number, sliced by slot.
    """

    sentences: Blob
    keys: Sliced
    rows: int
    distinct: int

    @property
    def digest(self) -> str:
        """Changes if any sentence or its number does."""
        return self.keys.file.checksum


class Split(Record):
    """What the first `batches` of a unit gave."""

    batches: int = 0
    runs: tuple[Run, ...] = ()
    dropped: dict[str, Dropped] = Field(default_factory=dict)
    checksums: dict[str, str] = Field(default_factory=dict)


def split_unit(store: Store, folder: str, settings: IngestSettings, unit: Unit) -> Split:
    """Each run leaves a checkpoint, so a rerun reads a long stream again but does not clean it again."""
    checkpoints = f"{folder}/checkpoints/{fingerprint(unit)}"
    done = list(_read_checkpoints(store, checkpoints))
    runs = [run for checkpoint in done for run in checkpoint.runs]
    resume_at = done[-1].batches if done else 0
    cleaning, reading = Tally(done[-1].dropped if done else {}), Tally()
    tables: list[pa.Table] = []
    keys: list[np.ndarray] = []
    size = rows = 0
    for number, batch in enumerate(read_batches(unit, settings, reading), start=1):
        if number <= resume_at:
            continue
        sentences, owners = clean_sentences(batch["text"].combine_chunks(), settings, cleaning)
        if not len(sentences):
            continue
        urls = pc.replace_substring_regex(batch["url"].combine_chunks(), USERINFO, "://")
        urls = pc.utf8_slice_codeunits(urls, 0, MAX_URL_CHARS).take(owners)
        tables.append(pa.table({"text": sentences, "source": batch["source"].take(owners), "url": urls}))
        keys.append(sentence_keys(sentences))
        size, rows = size + sentences.nbytes + len(string_bytes(urls)[0]), rows + len(sentences)
        if size >= RUN_BYTES or rows >= _RUN_ROWS:
            runs.append(_write_run(store, folder, tables, keys))
            checkpoint = Split(batches=number, runs=(runs[-1],), dropped=cleaning)
            store.write(f"{checkpoints}/{len(runs)}.json", checkpoint.model_dump_json().encode())
            tables, keys, size, rows = [], [], 0, 0
    if rows:
        runs.append(_write_run(store, folder, tables, keys))
    checksums = {p.file.name: local_checksum(p.file) for p in unit if p.number == 0 and p.file.is_local}
    for piece in unit:
        require_unchanged(piece.file)
    reading.absorb(cleaning)
    return Split(runs=tuple(runs), dropped=reading, checksums=checksums)


def _read_checkpoints(store: Store, folder: str) -> Iterator[Split]:
    with suppress(ValidationError):
        for number in count(1):
            yield Split.model_validate_json(store.read(f"{folder}/{number}.json") or b"")


def _write_run(store: Store, folder: str, tables: list[pa.Table], keys: list[np.ndarray]) -> Run:
    distinct, first_rows, inverse = unique_keys(np.concatenate(keys))
    is_first = np.zeros(len(inverse), bool)
    is_first[first_rows] = True
    keyed = np.empty(len(distinct), KEYED_ID)
    keyed["key"], keyed["id"] = distinct, np.cumsum(is_first)[first_rows] - 1
    table = pa.concat_tables(tables).append_column("number", pa.array(keyed["id"][inverse]))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_IPC) as writer:
        writer.write_table(table)
    return Run(
        sentences=store.put(f"{folder}/runs", ".arrows", memoryview(sink.getvalue())),
        keys=write_slices(store, f"{folder}/runs", keyed, slot_bounds(distinct)),
        rows=len(table),
        distinct=len(distinct),
    )


def read_run(store: Store, run: Run) -> pa.Table:
    return pa.ipc.open_stream(store.get(run.sentences), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()

"""Ingest: source files to deduplicated sentences, committed in waves.

A wave is up to WAVE_BYTES of whole files. Workers split it into runs, shuffle the runs' keys to find copies, and write
the survivors as parts. Ids follow the order of the sources, so they depend on neither workers nor interruptions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from sentbank.bank.dedup import Shuffle, count_partitions
from sentbank.bank.errors import DamagedError
from sentbank.bank.leases import writing
from sentbank.bank.ledger import Ledger, RunEntry, ledger_blobs, read_ledgers, write_ledger
from sentbank.bank.manifest import Manifest, commit, latest_manifest
from sentbank.bank.passes import deduplicate, split_units, work_folder
from sentbank.bank.preflight import (
    check_destination,
    check_settings,
    empty_corpus,
    new_files,
    probe_columns,
    probe_sentences,
)
from sentbank.bank.progress import notice
from sentbank.bank.repair import repair
from sentbank.bank.settings import IngestSettings
from sentbank.bank.sources import SourceFile, list_files, plan_units
from sentbank.bank.store import Record, Store
from sentbank.bank.tally import Dropped, Tally
from sentbank.bank.threads import InThreads
from sentbank.bank.workers import Workers

WAVE_BYTES = 32 << 30
# About half of ingest holds the interpreter's lock, so more threads would only take more memory.
_THREADS = 2
_DEFAULTS = IngestSettings()


class IngestReport(Record):
    """`files` were read by this call and `known_files` were in the bank already. `sentences` is the bank's total."""

    version: int
    files: int
    known_files: int
    added: int
    sentences: int
    dropped: dict[str, Dropped]
    repaired: tuple[str, ...]

    def __str__(self) -> str:
        known = f" ({self.known_files:,} already in the bank)" if self.known_files else ""
        lines = [f"Added {self.added:,} sentences from {self.files:,} file(s){known}."]
        for reason, dropped in sorted(self.dropped.items(), key=lambda item: -item[1].rows):
            example = f"  e.g. {dropped.examples[0]!r}" if dropped.examples else ""
            lines.append(f"  dropped {dropped.rows:>11,}  {reason:<17}{example}".rstrip())
        lines += [f"Rebuilt {path}." for path in self.repaired]
        return "\n".join([*lines, f"Version {self.version} has {self.sentences:,} sentences."])


@dataclass
class _Totals:
    files: int = 0
    added: int = 0
    dropped: Tally = field(default_factory=Tally)


class _OvertakenError(Exception):
    """Another ingest committed first, so this one's ids and copies are out of date."""


def ingest(
    store: Store,
    sources: Sequence[str],
    workers: Workers,
    *,
    text_column: str | None = None,
    lines: bool = False,
    languages: Sequence[str] = (),
    min_bytes: int = _DEFAULTS.min_bytes,
    max_chars: int = _DEFAULTS.max_chars,
    allow_changed: bool = False,
    in_process_below: int = 0,
) -> IngestReport:
    """Add the sentences of files, folders or globs. A rerun resumes, skips known files and rebuilds damaged parts.

    With `lines`, each line or row is one sentence, and only `languages` (codes such as "en") filters it. A known file
    whose content or settings differ is an error; `allow_changed` adds its new sentences instead. A job that reads fewer
    bytes than `in_process_below` does not wait for the workers to start.
    """
    settings = IngestSettings(
        text_column=text_column,
        lines=lines,
        languages=tuple(sorted({language.lower() for language in languages})),
        min_bytes=min_bytes,
        max_chars=max_chars,
    )
    check_settings(settings)
    check_destination(store)
    files = list_files(sources, store)
    ledgers = read_ledgers(store, latest_manifest(store))
    pending = new_files(files, settings, ledgers, allow_changed)
    if pending:
        probe_columns(pending, settings)
        if len(pending) == len(files):
            probe_sentences(pending, settings)
        if ledgers and (differences := settings.differences(ledgers[-1].settings)):
            notice(f"The new files are read with other settings than the last ones: {differences}.")

    totals = _Totals()
    with writing(store):
        repaired = repair(store, workers, files)
        retried = False
        while True:
            base = latest_manifest(store)
            ledgers = read_ledgers(store, base)
            pending = new_files(pending, settings, ledgers, allow_changed)
            for committed in {ledger.work for ledger in ledgers} & {f"work/{name}" for name in store.names("work")}:
                store.remove(committed)
            if not pending:
                break
            wave = _first_wave(pending)
            folder = work_folder("ingest", settings, plan_units(wave))
            chosen = InThreads(_THREADS) if _bytes_to_read(pending, ledgers) < in_process_below else workers
            try:
                _ingest_wave(store, chosen, settings, wave, base, ledgers, totals, is_last=len(wave) == len(pending))
            except _OvertakenError:
                continue
            except (DamagedError, FileNotFoundError) as error:
                # A twin of this job clears their shared work when it commits. Damaged work is redone, once.
                if latest_manifest(store).ledgers != base.ledgers:
                    continue
                if retried or any(blob.path in str(error) for blob in ledger_blobs(ledgers)):
                    raise
                retried = True
                store.remove(folder)
    return IngestReport(
        version=base.version,
        files=totals.files,
        known_files=len(files) - totals.files,
        added=totals.added,
        sentences=base.sentences,
        dropped=totals.dropped,
        repaired=repaired,
    )


def _bytes_to_read(files: Sequence[SourceFile], ledgers: Sequence[Ledger]) -> int:
    return sum(file.weight for file in files) + sum(keys.file.size for ledger in ledgers for keys in ledger.keys)


def _first_wave(files: Sequence[SourceFile]) -> Sequence[SourceFile]:
    fitting = sum(total <= WAVE_BYTES for total in accumulate(file.weight for file in files))
    return files[: max(1, fitting)]


def _ingest_wave(
    store: Store,
    workers: Workers,
    settings: IngestSettings,
    files: Sequence[SourceFile],
    base: Manifest,
    ledgers: Sequence[Ledger],
    totals: _Totals,
    *,
    is_last: bool,
) -> None:
    units = plan_units(files)
    folder = work_folder("ingest", settings, units)
    splits = split_units(store, workers, folder, settings, units)
    runs = [run for split in splits for run in split.runs]
    dropped = Tally()
    for split in splits:
        dropped.absorb(split.dropped)
    if not runs and not base.next_id and is_last:
        store.remove(folder)
        raise empty_corpus(files, dropped)

    edges = list(accumulate((run.distinct for run in runs), initial=base.next_id))
    known = [keys for ledger in ledgers for keys in ledger.keys]
    shuffle = Shuffle(store, folder, runs, edges[:-1], known, count_partitions(runs, known))
    resolved, written = deduplicate(workers, shuffle, range(len(runs)), purged=np.empty(0, np.int64))

    checksums = {name: checksum for split in splits for name, checksum in split.checksums.items()}
    owners = [number for number, split in enumerate(splits) for _ in split.runs]
    ledger = Ledger(
        work=folder,
        settings=settings,
        files=tuple(file.model_copy(update={"checksum": checksums.get(file.name)}) for file in files),
        runs=tuple(
            RunEntry(unit=unit, first_id=first, end_id=first + run.distinct, digest=run.digest, copies=output.copies)
            for unit, first, run, output in zip(owners, shuffle.first_ids, runs, written, strict=True)
        ),
        partitions=shuffle.partitions,
        keys=tuple(partition.keys for partition in resolved if partition.keys),
    )
    stored = write_ledger(store, ledger)
    parts = tuple(output.part for output in written if output.part)

    def append(newest: Manifest) -> Manifest:
        if len(newest.ledgers) != len(base.ledgers):
            raise _OvertakenError
        changes = {"parts": newest.parts + parts, "ledgers": (*newest.ledgers, stored), "next_id": edges[-1]}
        return newest.model_copy(update=changes)

    commit(store, append)
    totals.files += len(files)
    totals.added += sum(part.rows for part in parts)
    for tally in (dropped, *(output.dropped for output in written)):
        totals.dropped.absorb(tally)

"""Rebuilding damaged sentence files by replaying part of the ingest that made them, with the same ids."""

from collections.abc import Sequence

import numpy as np

from sentbank.bank.damage import known_damage
from sentbank.bank.dedup import Shuffle
from sentbank.bank.errors import SentbankError
from sentbank.bank.ledger import KeyFile, Ledger, RunEntry, ledger_blobs, read_ledgers, with_copies
from sentbank.bank.manifest import Manifest, Part, commit, latest_manifest, read_ids
from sentbank.bank.mirrors import get_mirrored
from sentbank.bank.passes import deduplicate, split_units, work_folder
from sentbank.bank.sources import Piece, SourceFile, Unit, plan_units
from sentbank.bank.store import Blob, Store, blobs_in
from sentbank.bank.workers import Workers


def repair(store: Store, workers: Workers, files: Sequence[SourceFile]) -> tuple[str, ...]:
    """Rebuild whatever is known to be damaged, from `files`. Returns the paths that were."""
    manifest = latest_manifest(store)
    ledgers = read_ledgers(store, manifest)
    mirrored = manifest.ledgers + manifest.deletions + manifest.purged
    damaged = known_damage(store, [*blobs_in([manifest.parts, mirrored]), *ledger_blobs(ledgers)])
    for pair in mirrored:
        for blob in damaged & {pair.file, pair.mirror}:
            store.write(blob.path, get_mirrored(store, pair))

    parts = [part for part in manifest.parts if part.file in damaged]
    offered = {file.name: file for file in files}
    known: list[KeyFile] = []
    rebuilt: dict[Blob, Blob] = {}
    for ledger in ledgers:
        known += [keys for keys in ledger.keys if keys.file not in damaged]
        broken_runs = {run: part for run in ledger.runs for part in parts if run.first_id <= part.first_id < run.end_id}
        broken: dict[RunEntry, Part | None] = {run: None for run in ledger.runs if run.copies in damaged} | broken_runs
        broken_keys = [keys for keys in ledger.keys if keys.file in damaged]
        if broken or broken_keys:
            purged = read_ids(store, manifest.purged)
            rebuilt |= _replay(store, workers, ledger, offered, known, broken, broken_keys, purged)
            known += broken_keys

    # Another release of Arrow may write the same rows as other bytes, and so under another name.
    if moved := {old: new for old, new in rebuilt.items() if old != new}:
        commit(store, lambda newest: _with_files(store, newest, moved))
    return tuple(sorted(blob.path for blob in damaged))


def _replay(
    store: Store,
    workers: Workers,
    ledger: Ledger,
    offered: dict[str, SourceFile],
    known: Sequence[KeyFile],
    broken: dict[RunEntry, Part | None],
    broken_keys: Sequence[KeyFile],
    purged: np.ndarray,
) -> dict[Blob, Blob]:
    """The ledger's own keys tell which sentences of a run survived. A lost key file takes every run to rebuild."""
    numbers = sorted({run.unit for run in (ledger.runs if broken_keys else broken)})
    planned = plan_units(ledger.files)
    units = [_from_offered(planned[number], offered) for number in numbers]
    folder = work_folder("repair", ledger.settings, units)
    # Receipts left by an earlier repair would vouch for the damaged files.
    store.remove(folder)
    runs = [run for split in split_units(store, workers, folder, ledger.settings, units) for run in split.runs]
    entries = [run for run in ledger.runs if run.unit in numbers]
    if [run.digest for run in runs] != [entry.digest for entry in entries]:
        raise SentbankError(
            f"{units[0][0].file.name} no longer splits into the same sentences, so it cannot repair the bank. "
            "Use the releases of sentbank and sentencex that built the bank, or build a new one."
        )
    shuffle = Shuffle(store, folder, runs, [entry.first_id for entry in entries], list(known), ledger.partitions)
    positions = [position for position, entry in enumerate(entries) if entry in broken]
    _, written = deduplicate(workers, shuffle, positions, purged)
    store.remove(folder)
    rebuilt = {}
    for position, output in zip(positions, written, strict=True):
        entry = entries[position]
        if (part := broken[entry]) and output.part:
            rebuilt[part.file] = output.part.file
        if entry.copies and output.copies:
            rebuilt[entry.copies] = output.copies
    return rebuilt


def _from_offered(unit: Unit, offered: dict[str, SourceFile]) -> Unit:
    pieces = []
    for piece in unit:
        file = offered.get(piece.file.name)
        if file is None or not file.same_content(piece.file):
            raise SentbankError(
                f"The bank has damaged files, and rebuilding them takes {piece.file.name} as it was first ingested. "
                "Run `sentbank ingest` again with the original sources."
            )
        pieces.append(Piece(file=file, number=piece.number, count=piece.count))
    return tuple(pieces)


def _with_files(store: Store, manifest: Manifest, moved: dict[Blob, Blob]) -> Manifest:
    parts = tuple(part.model_copy(update={"file": moved.get(part.file, part.file)}) for part in manifest.parts)
    return manifest.model_copy(update={"parts": parts, "ledgers": with_copies(store, manifest, moved)})

"""Checking every file of a bank against its manifest."""

from contextlib import suppress
from functools import partial

import numpy as np

from sentbank.bank.damage import note_damage, problem_with
from sentbank.bank.errors import DamagedError
from sentbank.bank.keys import KEYED_ID
from sentbank.bank.ledger import ledger_blobs, read_ledgers
from sentbank.bank.manifest import Manifest, Part, open_manifest, read_ids, read_manifest, versions
from sentbank.bank.parts import read_part
from sentbank.bank.store import Blob, Record, Store, blobs_in
from sentbank.bank.workers import Workers, map_files

_INGEST_AGAIN = "Run the same `sentbank ingest` again to rebuild it."
_INDEX_AGAIN = "Run `sentbank index` again to rebuild it."
_RESTORE = "Restore it from a backup, or build a new bank."


class Damage(Record):
    path: str
    problem: str
    fix: str


class VerifyReport(Record):
    version: int
    sentences: int
    files: int
    bytes: int
    damaged: tuple[Damage, ...]

    @property
    def ok(self) -> bool:
        return not self.damaged

    def __str__(self) -> str:
        verdict = f"{len(self.damaged):,} damaged" if self.damaged else "all sound"
        lines = [f"{damage.path} {damage.problem}. {damage.fix}" for damage in self.damaged]
        summary = f"Version {self.version}: {self.sentences:,} sentences in {self.files:,} files, {verdict}."
        return "\n".join([*lines, summary])


def verify(store: Store, workers: Workers) -> VerifyReport:
    """Check the checksum of every file of the newest version, the index's included, and the counts.

    What is damaged is noted in the bank, where `damage.known_damage` finds it for the next ingest or index.
    """
    try:
        manifest = open_manifest(store)
    except DamagedError as error:
        fix = "Restore it from a backup, or remove it to go back to the version before and repeat the last command."
        return VerifyReport(version=0, sentences=0, files=1, bytes=0, damaged=(_damage(store, error, fix),))

    fixes = dict.fromkeys(blobs_in(manifest), _INGEST_AGAIN) | dict.fromkeys(blobs_in(manifest.index), _INDEX_AGAIN)
    # If both copies of a ledger are damaged, they are named below.
    with suppress(DamagedError):
        fixes |= dict.fromkeys(ledger_blobs(read_ledgers(store, manifest)), _INGEST_AGAIN)
    parts = {part.file: part for part in manifest.parts}
    units = [(blob, parts.get(blob)) for blob in fixes]
    results = map_files(workers, "Verifying", partial(_check, store), units, [blob.size for blob in fixes])
    problems = {blob: problem for blob, problem in zip(fixes, results, strict=True) if problem}
    for pair in manifest.ledgers + manifest.deletions + manifest.purged:
        if pair.file in problems and pair.mirror in problems:
            fixes[pair.file] = fixes[pair.mirror] = _RESTORE
    damaged = [Damage(path=blob.path, problem=problem, fix=fixes[blob]) for blob, problem in problems.items()]
    damaged += [] if problems else _miscounts(store, manifest)
    for version in versions(store)[:-1]:
        try:
            read_manifest(store, version)
        except DamagedError as error:
            damaged.append(_damage(store, error, "Run `sentbank compact --thorough` to expire that version."))
    # Someone who may only read the bank can still verify it.
    with suppress(OSError):
        note_damage(store, (blob.path for blob in problems))
    return VerifyReport(
        version=manifest.version,
        sentences=manifest.sentences,
        files=len(fixes),
        bytes=sum(blob.size for blob in fixes),
        damaged=tuple(damaged),
    )


def _damage(store: Store, error: DamagedError, fix: str) -> Damage:
    return Damage(path=error.url.removeprefix(f"{store.url}/"), problem=error.problem, fix=fix)


def _check(store: Store, unit: tuple[Blob, Part | None]) -> str | None:
    blob, part = unit
    if part is None:
        return problem_with(store, blob)
    try:
        ids = read_part(store, part, ["id"])["id"].to_numpy()
    except DamagedError as error:
        return error.problem
    if (len(ids), ids[0], ids[-1] + 1) != (part.rows, part.first_id, part.end_id) or (np.diff(ids) <= 0).any():
        return "does not hold the ids that the manifest lists"
    return None


def _miscounts(store: Store, manifest: Manifest) -> list[Damage]:
    """Every sentence ever stored has one key, and is now live, deleted or purged."""
    keys = sum(keys.file.size for ledger in read_ledgers(store, manifest) for keys in ledger.keys) // KEYED_ID.itemsize
    counted = manifest.sentences + len(read_ids(store, manifest.deletions + manifest.purged))
    if counted == keys or not manifest.ledgers:
        return []
    problem = f"accounts for {counted:,} sentences, but the bank has {keys:,} keys"
    return [Damage(path=f"version {manifest.version}", problem=problem, fix=_RESTORE)]

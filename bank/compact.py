"""Compaction: removing deleted sentences, expired versions' files and orphans from storage."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.leases import cleaning
from sentbank.bank.ledger import read_ledgers, with_copies
from sentbank.bank.manifest import Manifest, Part, commit, open_manifest, read_ids, write_ids
from sentbank.bank.orphans import discard_work, remove_orphans
from sentbank.bank.parts import parts_holding, read_parquet, read_part, without_ids, write_parquet, write_part
from sentbank.bank.store import Blob, Record, Store
from sentbank.bank.workers import Workers, map_files

RewriteIndex = Callable[[Manifest, np.ndarray], dict[str, Any] | None]


class CompactReport(Record):
    version: int
    purged: int
    sentences: int
    expired_versions: tuple[int, ...]
    removed_files: int
    removed_bytes: int

    def __str__(self) -> str:
        expired = ", ".join(map(str, self.expired_versions)) or "none"
        return (
            f"Purged {self.purged:,} deleted sentences; removed {self.removed_files:,} unused file(s) "
            f"of {self.removed_bytes / 1e6:,.1f} MB. Expired versions: {expired}.\n"
            f"Version {self.version} has {self.sentences:,} sentences."
        )


def compact(store: Store, workers: Workers, rewrite_index: RewriteIndex, *, thorough: bool = False) -> CompactReport:
    """Remove deleted sentences and orphaned files from storage. Other ids stay as they are.

    Earlier versions and interrupted jobs' work may hold deleted text, so they go too if anything was deleted; with
    `thorough` they go in any case. `rewrite_index` gets the manifest and the sorted ids to remove, if there is an index
    and there are such ids, and returns the index without them. Other writers wait meanwhile.
    """
    open_manifest(store)
    with cleaning(store):
        base = manifest = open_manifest(store)
        discarded = discard_work(store) if base.deletions or thorough else {}
        changes = _purge(store, workers, base, rewrite_index) if base.deletions else {}

        def replace(newest: Manifest) -> Manifest:
            if newest.version != base.version:
                raise SentbankError(f"Another writer changed {store.url} during compaction. Run it again.")
            return newest.model_copy(update={**changes, "oldest_version": newest.version + 1})

        if changes or (thorough and base.oldest_version < base.version):
            manifest = commit(store, replace)
            discarded |= discard_work(store)
        removed = discarded | remove_orphans(store)
    return CompactReport(
        version=manifest.version,
        purged=base.deleted,
        sentences=manifest.sentences,
        expired_versions=tuple(range(base.oldest_version, manifest.oldest_version)),
        removed_files=len(removed),
        removed_bytes=sum(removed.values()),
    )


def _purge(store: Store, workers: Workers, manifest: Manifest, rewrite_index: RewriteIndex) -> dict[str, Any]:
    """The manifest's fields once the deleted sentences are gone. Their keys stay, to keep them from coming back."""
    ids = read_ids(store, manifest.deletions)
    runs = [run for ledger in read_ledgers(store, manifest) for run in ledger.runs]
    copies = [run.copies for run in runs if run.copies and run.end_id > ids[0]]
    parts = parts_holding(manifest.parts, ids)
    purged = map_files(workers, "Purging", partial(_purge_part, store, ids), parts, [part.file.size for part in parts])
    new_parts = dict(zip(parts, purged, strict=True))
    origins = map_files(workers, "Purging", partial(_purge_copies, store, ids), copies, [file.size for file in copies])
    lists = manifest.deletions + manifest.purged
    return {
        "parts": tuple(filter(None, (new_parts.get(part, part) for part in manifest.parts))),
        "ledgers": with_copies(store, manifest, dict(zip(copies, origins, strict=True))),
        "index": manifest.index and rewrite_index(manifest, ids),
        "deletions": (),
        "deleted": 0,
        "purged": lists if len(lists) == 1 else (write_ids(store, read_ids(store, lists)),),
    }


def _purge_part(store: Store, ids: np.ndarray, part: Part) -> Part | None:
    kept = without_ids(read_part(store, part), ids)
    return write_part(store, kept) if len(kept) else None


def _purge_copies(store: Store, ids: np.ndarray, file: Blob) -> Blob | None:
    copies = read_parquet(store, file)
    kept = without_ids(copies, ids)
    if len(kept) == len(copies):
        return file
    return write_parquet(store, "copies", kept) if len(kept) else None

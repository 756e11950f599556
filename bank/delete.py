"""Deleting sentences: hiding them at once from every version. `compact` then removes them from storage."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.leases import writing
from sentbank.bank.ledger import Ledger, read_ledgers
from sentbank.bank.manifest import Manifest, Part, commit, open_manifest, read_ids, write_ids
from sentbank.bank.parts import deleted_ids, is_among, parts_holding, read_parquet
from sentbank.bank.sources import TAR, covers, plan_units, source_name
from sentbank.bank.store import Blob, Record, Store
from sentbank.bank.streams import extension
from sentbank.bank.strings import flags, matches
from sentbank.bank.urls import public_name
from sentbank.bank.workers import Workers, map_files


class DeleteReport(Record):
    """`deleted` sentences were live until now. `sentences` are left."""

    version: int
    deleted: int
    already_deleted: int
    sentences: int

    def __str__(self) -> str:
        if not self.deleted and not self.already_deleted:
            return (
                f"Nothing matched, so all {self.sentences:,} sentences are left. In a URL pattern, example.com is that "
                "host, *.example.com its subdomains, and https://example.com/blog/* the pages under a path."
            )
        again = f" ({self.already_deleted:,} more were deleted already)" if self.already_deleted else ""
        advice = " `sentbank compact` removes them from storage." if self.deleted else ""
        return f"Deleted {self.deleted:,} sentences{again}; {self.sentences:,} are left.{advice}"


@dataclass(frozen=True)
class _Selection:
    ids: np.ndarray
    sources: Sequence[str]
    url_regex: str

    def covers(self, source: str) -> bool:
        return any(covers(pattern, source) for pattern in self.sources)


def delete(
    store: Store,
    workers: Workers,
    *,
    ids: Sequence[int] = (),
    sources: Sequence[str] = (),
    url_patterns: Sequence[str] = (),
) -> DeleteReport:
    """Delete every sentence that has one of `ids`, or that occurs in one of `sources` or at a matching URL.

    A sentence goes even if other sources hold it too, and no later ingest brings it back. A source is a file, folder
    or glob. In a URL pattern `*` stands for anything, the scheme is optional, and a host alone means all its pages.
    """
    if not (len(ids) or sources or url_patterns) or not all(map(str.strip, [*map(str, sources), *url_patterns])):
        raise SentbankError("Say what to delete: ids, sources or URL patterns, none of them empty.")
    manifest = open_manifest(store)
    _require_known([number for number in ids if not 0 <= number < manifest.next_id])
    with writing(store):
        manifest = open_manifest(store)
        ledgers = read_ledgers(store, manifest)
        names = {file.name for ledger in ledgers for file in ledger.files}
        patterns = [_source_pattern(str(source), names) for source in sources]
        selection = _Selection(np.unique(np.array(ids, np.int64)), patterns, "|".join(map(_url_regex, url_patterns)))
        files = _files_to_read(manifest, ledgers, selection)
        hits = map_files(workers, "Finding", partial(_select, store, selection), files, [file.size for file in files])
        found = np.unique(np.concatenate([np.empty(0, np.int64), *hits]))
        earlier = deleted_ids(store)
        _require_known(selection.ids[~is_among(selection.ids, found) & ~is_among(selection.ids, earlier)].tolist())
        found = np.union1d(found, selection.ids)
        fresh = found[~is_among(found, earlier)]

        def hide(newest: Manifest) -> Manifest:
            nonlocal fresh
            fresh = found[~is_among(found, read_ids(store, newest.deletions + newest.purged))]
            deletions = (*newest.deletions, write_ids(store, fresh)) if len(fresh) else newest.deletions
            return newest.model_copy(update={"deletions": deletions, "deleted": newest.deleted + len(fresh)})

        manifest = commit(store, hide) if len(fresh) else manifest
    return DeleteReport(
        version=manifest.version,
        deleted=len(fresh),
        already_deleted=len(found) - len(fresh),
        sentences=manifest.sentences,
    )


def _require_known(unknown_ids: Sequence[int]) -> None:
    if unknown_ids:
        raise SentbankError(f"The bank has no sentence with id {unknown_ids[0]}. Nothing was deleted: check the ids.")


def _may_hold(pattern: str, name: str) -> bool:
    return covers(pattern, name) or (extension(name) == TAR and pattern.startswith(f"{name}/"))


def _source_pattern(source: str, names: set[str]) -> str:
    """The bank's spelling of a source. The end of a path will do, if only one file has it."""
    if any(_may_hold(source_name(source), name) for name in names):
        return source_name(source)
    candidates = sorted(name for name in names if name.endswith(f"/{source}"))
    if len(candidates) == 1:
        return candidates[0]
    examples = ", ".join((candidates or sorted(names))[:3])
    raise SentbankError(
        f"The bank has {'several sources' if candidates else 'no source'} called {public_name(source)}. "
        f"Nothing was deleted: give the full name, as in {examples}."
    )


def _url_regex(pattern: str) -> str:
    is_host = "/" not in pattern and not pattern.endswith("*")
    body = ("[^/?#]*" if is_host else ".*").join(map(re.escape, pattern.split("*")))
    scheme = "" if "://" in pattern else "([a-zA-Z]+://)?"
    return f"^{scheme}(?i:{body})([:/?#].*)?$" if is_host else f"^{scheme}{body}$"


def _files_to_read(manifest: Manifest, ledgers: Sequence[Ledger], selection: _Selection) -> list[Blob]:
    """Parts tell where a sentence was first seen, and files of copies where else."""
    parts: list[Part] = parts_holding(manifest.parts, selection.ids)
    copies, first_ids = [], np.array([part.first_id for part in manifest.parts], np.int64)
    for ledger in ledgers:
        chosen = [
            bool(selection.url_regex) or any(_may_hold(s, piece.file.name) for s in selection.sources for piece in unit)
            for unit in plan_units(ledger.files)
        ]
        for run in ledger.runs:
            if chosen[run.unit]:
                parts += manifest.parts[slice(*np.searchsorted(first_ids, [run.first_id, run.end_id]))]
                copies += [run.copies] if run.copies else []
    return list(dict.fromkeys([*(part.file for part in parts), *copies]))


def _select(store: Store, selection: _Selection, file: Blob) -> np.ndarray:
    table = read_parquet(store, file, ["id", "source", "url"])
    ids = table["id"].to_numpy()
    sources = pa.array(filter(selection.covers, pc.unique(table["source"]).to_pylist()), pa.large_string())
    chosen = is_among(ids, selection.ids) | flags(pc.is_in(table["source"], sources))
    if selection.url_regex:
        chosen |= matches(table["url"].fill_null(""), selection.url_regex) & flags(table["url"].is_valid())
    return ids[chosen]

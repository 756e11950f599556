"""The functions that write, read and look after a bank's sentences."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from sentbank.api.arguments import strings, upkeep_workers, wants_ray, worker_pool
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import SCHEMA, live_sentences
from sentbank.bank.progress import progress_bar, summarised
from sentbank.bank.settings import IngestSettings
from sentbank.bank.store import Store
from sentbank.bank.urls import Location
from sentbank.index.generation import Generation
from sentbank.outputs import Saved, check_output, deliver_tables

if TYPE_CHECKING:
    from sentbank.bank.compact import CompactReport
    from sentbank.bank.delete import DeleteReport
    from sentbank.bank.ingest import IngestReport
    from sentbank.bank.verify import VerifyReport

_CLEANING = IngestSettings()
# With less text than this, Ray takes longer to start and stop than it saves. It saves less on fewer cores.
_NOT_WORTH_RAY_BYTES = max(192, 1024 // (os.cpu_count() or 1)) << 20


def ingest(
    bank: Location,
    sources: Location | Sequence[Location],
    *,
    text_column: str | None = None,
    lines: bool = False,
    languages: str | Sequence[str] = (),
    min_bytes: int = _CLEANING.min_bytes,
    max_chars: int = _CLEANING.max_chars,
    allow_changed: bool = False,
    address: str | None = None,
    workers: int | None = None,
) -> IngestReport:
    """Add the sentences of files, folders or globs. Rerunning resumes; new sources append.

    With `lines`, each line or row is one sentence and is kept whatever its length. A known file whose content or
    settings have changed is an error, unless `allow_changed`. A small job runs without Ray, unless `address` or
    `workers` is given.
    """
    from sentbank.bank.ingest import ingest

    with summarised("ingest"), worker_pool(address, workers, bank, *strings(sources)) as pool:
        return ingest(
            Store(bank),
            strings(sources),
            pool,
            text_column=text_column,
            lines=lines,
            languages=strings(languages),
            min_bytes=min_bytes,
            max_chars=max_chars,
            allow_changed=allow_changed,
            in_process_below=0 if wants_ray(address, workers) else _NOT_WORTH_RAY_BYTES,
        )


def export(bank: Location, *, out: Location | None = None, version: int | None = None) -> pa.Table | Saved:
    """Every live sentence in id order: `id`, `text`, `source` and `url`."""
    check_output(out, ".parquet", bank)
    store = Store(bank)
    manifest = open_manifest(store, version)

    def tables() -> Iterator[pa.Table]:
        with progress_bar("Exporting", manifest.sentences, "sentences") as bar:
            for table in live_sentences(store, manifest):
                yield table
                bar.update(len(table))

    return deliver_tables(tables(), SCHEMA, out)


def delete(
    bank: Location,
    *,
    ids: Sequence[int] = (),
    sources: Location | Sequence[Location] = (),
    urls: str | Sequence[str] = (),
    address: str | None = None,
) -> DeleteReport:
    """Hide sentences from every result of every version, by id, by source file or by URL pattern."""
    from sentbank.bank.delete import delete

    with upkeep_workers(address, bank) as pool:
        return delete(Store(bank), pool, ids=ids, sources=strings(sources), url_patterns=strings(urls))


def compact(bank: Location, *, thorough: bool = False, address: str | None = None) -> CompactReport:
    """Remove deleted sentences and orphaned files from storage. With `thorough`, also every earlier version."""
    from sentbank.bank.compact import compact
    from sentbank.index.build import without_deleted
    from sentbank.index.shard_cache import drop_outdated

    store = Store(bank)
    with upkeep_workers(address, bank) as pool:
        report = compact(store, pool, partial(without_deleted, store, pool), thorough=thorough)
    drop_outdated(store, open_manifest(store))
    return report


def verify(bank: Location, *, address: str | None = None) -> VerifyReport:
    """Check every checksum and count, and that sampled sentences of every shard find themselves."""
    from sentbank.bank.verify import verify
    from sentbank.retrieve.checks import check_index

    store = Store(bank)
    with upkeep_workers(address, bank) as pool:
        report = verify(store, pool)
    if report.ok and (generation := Generation.of(manifest := open_manifest(store, report.version))):
        return report.model_copy(update={"damaged": tuple(check_index(store, manifest, generation))})
    return report

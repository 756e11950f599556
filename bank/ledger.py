"""The ledger of one commit by ingest: enough to recognise its sources, check later text against it, and redo it."""

from collections.abc import Mapping, Sequence

from sentbank.bank.manifest import Manifest
from sentbank.bank.mirrors import Mirrored, get_mirrored, put_mirrored
from sentbank.bank.settings import IngestSettings
from sentbank.bank.sources import SourceFile
from sentbank.bank.store import Blob, Record, Store, blobs_in


class KeyFile(Record):
    """The sorted keys, each with its id, that one commit added in slots `first_slot <= slot < end_slot`."""

    file: Blob
    first_slot: int
    end_slot: int


class RunEntry(Record):
    """Where the ids `first_id <= id < end_id` came from. `digest` tells whether a repeat gave the same sentences."""

    unit: int
    first_id: int
    end_id: int
    digest: str
    # A Parquet file with the `source` and `url` of each copy that was dropped, and the `id` of the sentence kept.
    copies: Blob | None


class Ledger(Record):
    work: str
    settings: IngestSettings
    files: tuple[SourceFile, ...]
    runs: tuple[RunEntry, ...]
    partitions: int
    keys: tuple[KeyFile, ...]


def write_ledger(store: Store, ledger: Ledger) -> Mirrored:
    store.require_complete(ledger_blobs([ledger]))
    return put_mirrored(store, "ledgers", ".json", ledger.model_dump_json().encode())


def read_ledgers(store: Store, manifest: Manifest) -> list[Ledger]:
    return [Ledger.model_validate_json(get_mirrored(store, stored)) for stored in manifest.ledgers]


def ledger_blobs(ledgers: Sequence[Ledger]) -> list[Blob]:
    return list(blobs_in([(ledger.runs, ledger.keys) for ledger in ledgers]))


def with_copies(store: Store, manifest: Manifest, replaced: Mapping[Blob, Blob | None]) -> tuple[Mirrored, ...]:
    """The manifest's ledgers, with some of their files of copies replaced or removed."""
    stored = list(manifest.ledgers)
    for position, ledger in enumerate(read_ledgers(store, manifest)):
        runs = tuple(
            run.model_copy(update={"copies": replaced[run.copies]}) if run.copies and run.copies in replaced else run
            for run in ledger.runs
        )
        if runs != ledger.runs:
            stored[position] = write_ledger(store, ledger.model_copy(update={"runs": runs}))
    return tuple(stored)

"""Ingest's second and third passes: find copies across all runs and the bank, then write what is left as parts.

Only keys are shuffled. A partition holds its share of the new keys, and one of the bank's key files at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sentbank.bank.keys import KEYED_ID, SLOTS, unique_keys
from sentbank.bank.ledger import KeyFile
from sentbank.bank.manifest import Part
from sentbank.bank.parts import SCHEMA, is_among, without_ids, write_parquet, write_part
from sentbank.bank.runs import Run, read_run
from sentbank.bank.slices import Sliced, read_slices, write_slices
from sentbank.bank.store import Blob, Record, Store
from sentbank.bank.tally import Dropped, Tally

PARTITION_KEYS = 1_250_000
# The bank's keys only pass through a partition, so this bounds its time, not its memory.
_PARTITION_KNOWN_KEYS = 32_000_000
_LOSS = np.dtype([("id", "<i8"), ("winner", "<i8")])


@dataclass(frozen=True)
class Shuffle:
    """Runs in id order with the first id of each, and the keys that the bank already has."""

    store: Store
    folder: str
    runs: Sequence[Run]
    first_ids: Sequence[int]
    known: Sequence[KeyFile]
    partitions: int


class Resolved(Record):
    """A partition's keys that are new to the bank, and the ids that lost to a copy, sliced by run."""

    keys: KeyFile | None
    losses: Sliced


class Written(Record):
    part: Part | None
    copies: Blob | None
    dropped: dict[str, Dropped]


def count_partitions(runs: Sequence[Run], known: Sequence[KeyFile]) -> int:
    new_keys = sum(run.distinct for run in runs)
    known_keys = sum(keys.file.size for keys in known) // KEYED_ID.itemsize
    return min(SLOTS, max(-(-new_keys // PARTITION_KEYS), -(-known_keys // _PARTITION_KNOWN_KEYS))) if runs else 0


def resolve_partition(shuffle: Shuffle, partition: int) -> Resolved:
    """Of equal keys, the one in the bank wins, or else the one with the lowest id."""
    store = shuffle.store
    first_slot, end_slot = (SLOTS * edge // shuffle.partitions for edge in (partition, partition + 1))
    slices = read_slices(store, [run.keys for run in shuffle.runs], first_slot, end_slot, KEYED_ID)
    ids = np.concatenate([rows["id"] + first_id for rows, first_id in zip(slices, shuffle.first_ids, strict=True)])
    keys = np.concatenate([rows["key"] for rows in slices])
    del slices
    keys, first_rows, inverse = unique_keys(keys)
    winners = ids[first_rows]
    is_new = np.ones(len(keys), bool)
    for known in shuffle.known:
        if known.first_slot < end_slot and first_slot < known.end_slot:
            stored = np.frombuffer(store.get(known.file), KEYED_ID)
            start, stop = np.searchsorted(keys, stored["key"][0]), np.searchsorted(keys, stored["key"][-1], "right")
            nearest = stored[np.searchsorted(stored["key"], keys[start:stop])]
            found = nearest["key"] == keys[start:stop]
            winners[start:stop][found] = nearest["id"][found]
            is_new[start:stop] &= ~found

    lost = np.flatnonzero(winners[inverse] != ids)
    lost = lost[np.argsort(ids[lost])]
    losses = np.rec.fromarrays([ids[lost], winners[inverse[lost]]], dtype=_LOSS)
    bounds = np.append(np.searchsorted(ids[lost], shuffle.first_ids), len(lost))
    key_file = None
    if is_new.any():
        added = np.rec.fromarrays([keys[is_new], winners[is_new]], dtype=KEYED_ID)
        key_file = KeyFile(file=store.put("keys", ".keys", added.tobytes()), first_slot=first_slot, end_slot=end_slot)
    return Resolved(keys=key_file, losses=write_slices(store, f"{shuffle.folder}/losses", losses, bounds))


def write_survivors(shuffle: Shuffle, losses: Sequence[Sliced], purged: np.ndarray, position: int) -> Written:
    """One run's part, and the origins of its copies. The sorted ids in `purged` are left out of both."""
    store, run, first_id = shuffle.store, shuffle.runs[position], shuffle.first_ids[position]
    lost = np.concatenate(read_slices(store, losses, position, position + 1, _LOSS))
    winners = np.arange(first_id, first_id + run.distinct)
    winners[lost["id"] - first_id] = lost["winner"]

    table = read_run(store, run)
    numbers = table["number"].to_numpy()
    ids = winners[numbers]
    is_first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    survives = is_first & (ids == numbers + first_id)
    table = table.append_column("id", pa.array(ids))
    tally = Tally()
    tally.add_texts("duplicate", table["text"], ~survives)

    sentences = table.select(SCHEMA.names).filter(survives & ~is_among(ids, purged))
    copies = without_ids(table.select(["id", "source", "url"]).filter(~survives), purged)
    return Written(
        part=write_part(store, sentences) if len(sentences) else None,
        copies=write_parquet(store, "copies", copies) if len(copies) else None,
        dropped=tally,
    )

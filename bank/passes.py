"""Driving ingest's passes on workers. Every finished unit leaves a receipt in the job's work folder."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sentbank.bank.dedup import Resolved, Shuffle, Written, resolve_partition, write_survivors
from sentbank.bank.progress import progress_bar
from sentbank.bank.runs import Split, split_unit
from sentbank.bank.settings import IngestSettings
from sentbank.bank.sources import Unit, unit_weight
from sentbank.bank.store import Store, checksum, fingerprint
from sentbank.bank.workers import Receipt, Workers, map_resumably

# Raise this when the same source and settings would give other sentences, so that old work is not resumed.
_REVISION = 1


def work_folder(job: str, settings: IngestSettings, units: Sequence[Unit]) -> str:
    return f"work/{job}-{fingerprint(_REVISION, settings, units)}"


def split_units(
    store: Store, workers: Workers, folder: str, settings: IngestSettings, units: Sequence[Unit]
) -> list[Split]:
    # The heaviest go first, so that no worker is left with a long one at the end.
    order = sorted(range(len(units)), key=lambda position: -unit_weight(units[position]))
    split = partial(split_unit, store, folder, settings)
    heaviest_first = [units[position] for position in order]
    done = _run(store, workers, f"{folder}/split", "Splitting", "B", split, heaviest_first, Split, unit_weight)
    return [done[rank] for rank in np.argsort(order)]


def deduplicate(
    workers: Workers, shuffle: Shuffle, positions: Sequence[int], purged: np.ndarray
) -> tuple[list[Resolved], list[Written]]:
    """Resolve every partition, then write the runs at `positions`."""
    store = shuffle.store
    state = fingerprint(shuffle.runs, shuffle.first_ids, shuffle.known, shuffle.partitions, checksum(purged.tobytes()))
    folder = f"{shuffle.folder}/{state}"
    resolve = partial(resolve_partition, shuffle)
    partitions = range(shuffle.partitions)
    resolved = _run(store, workers, f"{folder}/resolve", "Deduplicating", "partitions", resolve, partitions, Resolved)
    write = partial(write_survivors, shuffle, [partition.losses for partition in resolved], purged)
    written = _run(
        store,
        workers,
        f"{folder}/write",
        "Writing",
        "sentences",
        write,
        positions,
        Written,
        lambda at: shuffle.runs[at].rows,
    )
    return resolved, written


def _run(
    store: Store,
    workers: Workers,
    folder: str,
    title: str,
    measure: str,
    function: Callable[[Any], Receipt],
    units: Sequence[Any],
    receipt_type: type[Receipt],
    weight: Callable[[Any], int] = lambda unit: 1,
) -> list[Receipt]:
    function = partial(_then_release_memory, function)
    with progress_bar(title, sum(map(weight, units)), measure) as bar:
        return map_resumably(
            workers, store, folder, function, units, receipt_type, on_done=lambda unit, _: bar.update(weight(unit))
        )


def _then_release_memory(function: Callable[[Any], Receipt], unit: Any) -> Receipt:
    """Arrow's allocator keeps what a unit has freed, which makes a long-lived worker grow."""
    receipt = function(unit)
    pa.default_memory_pool().release_unused()
    return receipt

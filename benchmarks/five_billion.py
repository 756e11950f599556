"""What the driver does with a bank of five billion sentences, of which only the manifest exists.

    python -m benchmarks.five_billion BANK

BANK is a real one with an index, whose encoder and sizes of parts the simulated bank takes. Each step is a process.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.ingest_measure import measure
from benchmarks.measure import save
from sentbank import api
from sentbank.api.models import bank_for_training
from sentbank.bank.manifest import Manifest, Part, commit, open_manifest
from sentbank.bank.store import Blob, Store, fingerprint
from sentbank.index.assembly import Assembly
from sentbank.index.coding import Codes, slices
from sentbank.index.generation import Generation, ShardFiles
from sentbank.index.layout import Sizing
from sentbank.index.sharding import shard_ranges
from sentbank.retrieve.placement import Node, place

SENTENCES = 5_000_000_000


def blob(folder: str, number: int, size: int) -> Blob:
    name = fingerprint(folder, number)
    return Blob(path=f"{folder}/{name}.parquet", size=size, checksum=name)


def simulate(real: Manifest, store: Store) -> None:
    rows, size = real.sentences // len(real.parts), real.parts[0].file.size
    bounds = [(first, min(first + rows, SENTENCES)) for first in range(0, SENTENCES, rows)]
    parts = [Part(file=blob("sentences", a, size), first_id=a, end_id=b, rows=b - a) for a, b in bounds]
    small = Generation.of(real)
    layout = Sizing().layout(small.space.dimensions, SENTENCES)
    shards = [
        ShardFiles(
            first_id=first,
            end_id=end,
            rows=end - first,
            scan=blob("index/scan", first, layout.memory_bytes(end - first)),
            records=blob("index/records", first, 390 * (end - first)),
            block_checksums=blob("index/checksums", first, 1 << 20),
            text_bytes=140 * (end - first),
        )
        for first, end in shard_ranges([], parts, layout.shard_rows, None)
    ]
    space = small.space.model_copy(update={"layout": layout, "trained_on": SENTENCES})
    index = small.model_copy(update={"space": space, "shards": tuple(shards), "end_id": SENTENCES})
    with mock.patch.object(Store, "require_complete"):
        commit(store, lambda _: Manifest(next_id=SENTENCES, parts=parts, index=index.model_dump(mode="json")))


def info(bank: str) -> dict:
    about = api.info(bank)
    return {"sentences": about.sentences, "parts": about.parts, "shards": about.index.shards}


def plan_a_build(bank: str) -> dict:
    """Every unit of encoding, the name of its receipt, and every shard's share of parts and codes."""
    manifest = open_manifest(Store(bank))
    space = Generation.of(manifest).space
    units = slices(manifest.parts, 0, manifest.next_id, space)
    codes = [
        Codes(first_id=unit.first_id, end_id=unit.end_id, rows=unit.likely_rows, file=blob(fingerprint(unit), 0, 1))
        for unit in units
    ]
    ranges = shard_ranges([], codes, space.layout.shard_rows, None)
    shards = [fingerprint(Assembly.of(*bounds, manifest.parts, codes, [])) for bounds in ranges]
    return {"units": len(units), "shards": len(shards)}


def open_for_search(bank: str) -> dict:
    """As far as the first query, which loads the shards, and with them placed on eight nodes of 64 GB."""
    with api.open_bank(bank) as searcher:
        sizes = [shard.scan.size for shard in Generation.of(open_manifest(Store(bank))).shards]
        holdings = place(sizes, [Node(str(number), 64 * 10**9, 16) for number in range(8)], None, 1)
        return {"rows": searcher.rows, "actors": len(holdings), "search_memory_bytes": sum(sizes)}


def open_for_training(bank: str) -> dict:
    return {"state": bank_for_training(bank).state}


STEPS = {step.__name__: step for step in (info, plan_a_build, open_for_search, open_for_training)}

if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(STEPS[sys.argv[2]](sys.argv[1])))
        sys.exit()
    with tempfile.TemporaryDirectory() as bank:
        simulate(open_manifest(Store(sys.argv[1])), Store(bank))
        results = {step: measure(sys.executable, "-m", "benchmarks.five_billion", bank, step) for step in STEPS}
        save("five-billion", {"manifest_bytes": next(Path(bank, "manifests").iterdir()).stat().st_size, **results})

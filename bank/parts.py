"""Reading and writing the Parquet parts that hold a bank's sentences."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.manifest import Manifest, Part, latest_manifest, read_ids
from sentbank.bank.store import Blob, Store

SCHEMA = pa.schema(
    [("id", pa.int64()), ("text", pa.large_string()), ("source", pa.large_string()), ("url", pa.large_string())]
)
# A sample reads whole parts, so a huge bank is represented by this many, evenly spaced.
_MAX_SAMPLED_PARTS = 256
_ROUGHLY_SAMPLED_PARTS = 16
_PARTS_AT_ONCE = 4


def write_parquet(store: Store, folder: str, table: pa.Table) -> Blob:
    """`source` may be dictionary-encoded, which is quicker to write and reads back as plain strings."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=["source", "url"],
        column_encoding={"id": "DELTA_BINARY_PACKED"},
        store_schema=False,
        write_statistics=["id"],
        row_group_size=16_384,
    )
    return store.put(folder, ".parquet", memoryview(sink.getvalue()))


def read_parquet(store: Store, file: Blob, columns: Sequence[str] | None = None) -> pa.Table:
    # An Arrow thread that lets go of Python's bytes while the interpreter exits aborts the process, so none is used.
    content = pq.ParquetFile(pa.BufferReader(store.get(file)), binary_type=pa.large_binary(), pre_buffer=False)
    return content.read(columns, use_threads=False)


def write_part(store: Store, sentences: pa.Table) -> Part:
    """Store a non-empty table of SCHEMA, ascending by id."""
    ids = sentences["id"]
    file = write_parquet(store, "sentences", sentences)
    return Part(file=file, first_id=ids[0].as_py(), end_id=ids[-1].as_py() + 1, rows=len(ids))


def read_part(store: Store, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """Every row of a part, deleted or not."""
    return read_parquet(store, part.file, columns)


def deleted_ids(store: Store) -> np.ndarray:
    """The sorted ids that no reader of any version may return, whether or not they have been compacted away."""
    newest = latest_manifest(store)
    return read_ids(store, newest.deletions + newest.purged)


def is_among(ids: np.ndarray, sorted_ids: np.ndarray) -> np.ndarray:
    """Like `np.isin`, without sorting again."""
    if not len(sorted_ids):
        return np.zeros(len(ids), bool)
    return sorted_ids.take(np.searchsorted(sorted_ids, ids), mode="clip") == ids


def parts_holding(parts: Sequence[Part], sorted_ids: np.ndarray) -> list[Part]:
    """The parts whose range of ids has one of these."""
    return [part for part in parts if np.ptp(np.searchsorted(sorted_ids, [part.first_id, part.end_id]))]


def without_ids(table: pa.Table, sorted_ids: np.ndarray) -> pa.Table:
    unwanted = is_among(table["id"].to_numpy(), sorted_ids)
    return table.filter(~unwanted) if unwanted.any() else table


def _read_live(store: Store, deleted: np.ndarray, columns: Sequence[str] | None, part: Part) -> pa.Table:
    columns = list(columns or SCHEMA.names)
    return without_ids(read_part(store, part, list({"id", *columns})), deleted).select(columns)


def live_sentences(store: Store, manifest: Manifest, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The sentences of one version that have not been deleted, a part at a time, in id order."""
    deleted = deleted_ids(store)
    for part in manifest.parts:
        yield _read_live(store, deleted, columns, part)


def sample_sentences(
    store: Store,
    manifest: Manifest,
    count: int,
    seed: int,
    columns: Sequence[str] = ("id", "text"),
    *,
    rough: bool = False,
) -> pa.Table:
    """About `count` live sentences from across the bank, shuffled. A `rough` sample reads only a few parts."""
    rng = np.random.default_rng(seed)
    deleted = deleted_ids(store)
    parts = manifest.parts[:: -(-len(manifest.parts) // (_ROUGHLY_SAMPLED_PARTS if rough else _MAX_SAMPLED_PARTS)) or 1]
    live_share = manifest.sentences / max(1, manifest.sentences + manifest.deleted)
    share = min(1.0, count / max(1, sum(part.rows for part in parts) * live_share))
    samples = [SCHEMA.empty_table().select(columns)]
    with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
        for at in range(0, len(parts), _PARTS_AT_ONCE):
            for live in pool.map(partial(_read_live, store, deleted, columns), parts[at : at + _PARTS_AT_ONCE]):
                samples.append(live.take(rng.permutation(len(live))[: int(np.ceil(len(live) * share))]))
    sample = pa.concat_tables(samples)
    return sample.take(rng.permutation(len(sample))[:count])

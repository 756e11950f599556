"""Reading and writing the Parquet parts that hold a bank's sentences."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.manifest import Manifest, Part
from sentbank.bank.store import Store

SCHEMA = pa.schema(
    [("id", pa.int64()), ("text", pa.large_string()), ("source", pa.large_string()), ("url", pa.large_string())]
)
# A sample reads whole parts, so a huge bank is represented by this many, evenly spaced.
_MAX_SAMPLED_PARTS = 256


def write_part(store: Store, sentences: pa.Table) -> Part:
    """Store a non-empty table of SCHEMA, ascending by id."""
    sink = pa.BufferOutputStream()
    pq.write_table(sentences, sink, compression="zstd", use_dictionary=["source", "url"], row_group_size=16_384)
    ids = sentences["id"]
    file = store.put("sentences", ".parquet", memoryview(sink.getvalue()))
    return Part(file=file, first_id=ids[0].as_py(), end_id=ids[-1].as_py() + 1, rows=len(ids))


def read_part(store: Store, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """Every row of a part, deleted or not."""
    return pq.ParquetFile(pa.BufferReader(store.get(part.file))).read(columns)


def deleted_ids(store: Store) -> np.ndarray:
    """The sorted ids that no reader of any version may return."""
    return np.empty(0, np.int64)


def live_sentences(store: Store, manifest: Manifest, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The sentences of one version, a part at a time, in id order."""
    for part in manifest.parts:
        yield read_part(store, part, columns)


def sample_sentences(store: Store, manifest: Manifest, count: int, seed: int) -> pa.Table:
    """About `count` sentences (`id`, `text`) from across the bank, shuffled."""
    rng = np.random.default_rng(seed)
    parts = manifest.parts[:: -(-len(manifest.parts) // _MAX_SAMPLED_PARTS)]
    share = min(1.0, count / sum(part.rows for part in parts))
    sample = pa.concat_tables(
        read_part(store, part, ["id", "text"]).take(rng.permutation(part.rows)[: int(np.ceil(part.rows * share))])
        for part in parts
    )
    return sample.take(rng.permutation(len(sample))[:count])

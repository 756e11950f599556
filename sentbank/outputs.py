"""Writing results to a path or URL. A file appears whole or not at all, and never in place of an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.cache import cache_folder
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record, Store, atomic_file
from sentbank.bank.urls import Location

_BANK_FOLDERS = ("sentences", "copies", "index", "work")


class Saved(Record):
    path: str
    rows: int

    def __str__(self) -> str:
        return f"Wrote {self.rows:,} rows to {self.path}."


def check_output(out: Location | None, suffixes: str | tuple[str, ...], *inputs: Location | None) -> None:
    """Refuse a bad `out` before the work, not after it. `inputs` are files and banks that it must stay clear of."""
    if out is None:
        return
    target = Store(out)
    if not target.url.lower().endswith(suffixes):
        kinds = suffixes if isinstance(suffixes, str) else " or ".join(suffixes)
        raise SentbankError(f"--out must name a {kinds} file, not {target.url}.")
    for source in map(Store, filter(None, inputs)):
        if _resolved(target) == _resolved(source):
            raise SentbankError(f"--out {target.url} is also an input, which would be lost. Choose another name.")
        if _resolved(target).startswith(tuple(f"{_resolved(source)}/{folder}/" for folder in _BANK_FOLDERS)):
            raise SentbankError(f"--out {target.url} is among the bank's own files. Choose another place.")
    if target.is_local and Path(target.root).is_dir():
        raise SentbankError(f"--out {target.url} is a folder. Give a file's name.")


def deliver_tables(tables: Iterable[pa.Table], schema: pa.Schema, out: Location | None) -> pa.Table | Saved:
    """Stream the tables to a Parquet file, or without `out` join them."""
    if out is None:
        return pa.concat_tables([schema.empty_table(), *tables])
    rows = 0
    repeated = [name for name in ("source", "label") if name in schema.names]
    with new_file(out) as file, pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=repeated) as writer:
        for table in tables:
            writer.write_table(table)
            rows += len(table)
    return Saved(path=Store(out).url, rows=rows)


def deliver_vectors(
    batches: Iterable[np.ndarray], texts: pa.Array, dimensions: int, out: Location | None
) -> np.ndarray | Saved:
    """Stream float32 rows to a .npy file, or with their texts to a Parquet file, or without `out` join them."""
    shape = len(texts), dimensions
    if out is not None and Store(out).url.lower().endswith(".parquet"):
        schema = pa.schema({"text": texts.type, "vector": pa.list_(pa.float32(), dimensions)})
        return deliver_tables(_beside_texts(batches, texts, schema), schema, out)
    if out is None:
        vectors, start = np.empty(shape, np.float32), 0
        for batch in batches:
            vectors[start : start + len(batch)] = batch
            start += len(batch)
        return vectors
    with new_file(out) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.writelines(np.ascontiguousarray(batch, "<f4").data for batch in batches)
    return Saved(path=Store(out).url, rows=shape[0])


def _beside_texts(batches: Iterable[np.ndarray], texts: pa.Array, schema: pa.Schema) -> Iterator[pa.Table]:
    for batch in batches:
        yield pa.table([texts[: len(batch)], pa.FixedSizeListArray.from_arrays(batch.ravel(), batch.shape[1])], schema)
        texts = texts[len(batch) :]


def _resolved(place: Store) -> str:
    return os.path.realpath(place.root) if place.is_local else place.url


@contextmanager
def new_file(out: Location) -> Iterator[BinaryIO]:
    target = Store(out)
    if target.is_local:
        with atomic_file(Path(target.root)) as file:
            yield file
        return
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        with (local := Path(folder, "out")).open("wb") as file:
            yield file
        with target.reaching():
            target.fs.put_file(str(local), target.root)

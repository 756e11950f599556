"""The unit of encoding work: a slice of a part, encoded straight to codes. Float vectors never leave the worker."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from sentbank.bank.manifest import Part
from sentbank.bank.parts import deleted_ids, read_part, without_ids
from sentbank.bank.store import Blob, Record, Store
from sentbank.bank.workers import Staged
from sentbank.index.codebook import load_codebook
from sentbank.index.encoders.inputs import Prepared
from sentbank.index.encoders.load import bank_encoder, fetch_encoder, load_preparer
from sentbank.index.generation import IdRange, ShardFiles, Space
from sentbank.index.vector_files import VectorSlice

# Float vectors are held for this many sentences at a time.
_BATCH = 32_768
# A sentence's tokens and then its codes, generously.
_BYTES_IN_TRANSIT = 512


class Slice(Record):
    """The sentences of a part with `first_id <= id < end_id`."""

    part: Part
    first_id: int
    end_id: int

    @property
    def likely_rows(self) -> int:
        return round(self.part.rows * (self.end_id - self.first_id) / (self.part.end_id - self.part.first_id))


class Codes(IdRange):
    file: Blob | ShardFiles  # Their own, until a shard that is not committed yet has taken them in.


def slices(parts: Sequence[Part], first_id: int, end_id: int, space: Space) -> list[Slice]:
    """The work for a range of ids. It does not depend on the workers, so a rerun finds the same units."""
    found = []
    for part in parts:
        count = -(-part.rows // _slice_rows(space))
        cuts = np.linspace(part.first_id, part.end_id, count + 1).round().clip(first_id, end_id)
        bounds = np.unique(cuts.astype(np.int64)).tolist()
        found += [Slice(part=part, first_id=low, end_id=high) for low, high in pairwise(bounds)]
    return found


def slice_coder(store: Store, folder: str, space: Space) -> Staged[Slice, Codes]:
    return Staged(
        feed=partial(_tokenize, store, space),
        compute=partial(_to_codes, store, space),
        finish=partial(_write, store, folder),
        bytes_in_transit=_slice_rows(space) * _BYTES_IN_TRANSIT,
    )


def code_vectors(store: Store, folder: str, space: Space, unit: VectorSlice) -> Codes:
    codebook = load_codebook(store, space.codebook)
    coded = np.concatenate([codebook.encode(*batch) for batch in unit.batches(store)])
    file = store.put(folder, ".codes", coded.view(np.uint8).data)
    return Codes(first_id=coded["id"][0], end_id=coded["id"][-1] + 1, rows=len(coded), file=file)


def _slice_rows(space: Space) -> int:
    # Enough units to keep workers evenly busy and lose little to a crash, and few enough to list at billions.
    return int(np.clip(space.trained_on // 256, _BATCH if space.is_static else 512, 8 * _BATCH))


def _tokenize(store: Store, space: Space, unit: Slice) -> list[tuple[np.ndarray, Prepared]]:
    prepare, sentences = load_preparer(fetch_encoder(store, space.encoder)), _sentences(store, unit.part)
    start, stop = np.searchsorted(sentences["id"].to_numpy(), [unit.first_id, unit.end_id])
    live = without_ids(sentences[start:stop], deleted_ids(store))
    return [(batch["id"].to_numpy(), prepare(batch["text"])) for batch in live.to_batches(_BATCH)]


def _to_codes(store: Store, space: Space, batches: list[tuple[np.ndarray, Prepared]]) -> list[np.ndarray]:
    encoder, coded = bank_encoder(store, space.encoder, gpu=True), []
    for ids, prepared in batches:
        vectors = encoder.encode_prepared(prepared)
        coded.append(_coder(store, space.codebook, str(getattr(vectors, "device", "cpu")))(ids, vectors))
    return coded


@lru_cache(maxsize=1)
def _coder(store: Store, codebook_file: Blob, device: str) -> Callable[[np.ndarray, Any], np.ndarray]:
    """Vectors become codes on the device that made them."""
    codebook = load_codebook(store, codebook_file)
    if device == "cpu":
        return lambda ids, vectors: codebook.encode(ids, np.asarray(vectors))
    from sentbank.index.torch_codes import TorchCoder

    return TorchCoder(codebook, device).encode


def _write(store: Store, folder: str, unit: Slice, coded: list[np.ndarray]) -> Codes:
    file = store.put(folder, ".codes", b"".join(batch.view(np.uint8).data for batch in coded))
    return Codes(first_id=unit.first_id, end_id=unit.end_id, rows=sum(map(len, coded)), file=file)


@lru_cache(maxsize=1)
def _sentences(store: Store, part: Part) -> pa.Table:
    return read_part(store, part, ["id", "text"]).combine_chunks()

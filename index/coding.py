"""The unit of encoding work: a slice of a part, encoded straight to codes. Float vectors never leave the worker."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sentbank.bank.manifest import Part
from sentbank.bank.parts import read_part
from sentbank.bank.store import Blob, Record, Store
from sentbank.index.codebook import load_codebook
from sentbank.index.encoders.load import bank_encoder
from sentbank.index.generation import IdRange, Space

# Float vectors are held for this many sentences at a time.
_BATCH = 32_768


class Slice(Record):
    """The sentences of a part with `first_id <= id < end_id`."""

    part: Part
    first_id: int
    end_id: int

    @property
    def likely_rows(self) -> int:
        return round(self.part.rows * (self.end_id - self.first_id) / (self.part.end_id - self.part.first_id))


class Codes(IdRange):
    file: Blob


def slices(parts: Sequence[Part], first_id: int, end_id: int, space: Space) -> list[Slice]:
    """The work for a range of ids. It does not depend on the workers, so a rerun finds the same units."""
    # Enough units to keep workers evenly busy and lose little to a crash, and few enough to list at billions.
    rows = int(np.clip(space.trained_on // 256, _BATCH if space.table else 512, 8 * _BATCH))
    found = []
    for part in parts:
        cuts = np.linspace(part.first_id, part.end_id, -(-part.rows // rows) + 1).round().clip(first_id, end_id)
        bounds = np.unique(cuts.astype(np.int64)).tolist()
        found += [Slice(part=part, first_id=low, end_id=high) for low, high in pairwise(bounds)]
    return found


def code_slice(store: Store, folder: str, space: Space, unit: Slice) -> Codes:
    encoder, codebook = bank_encoder(store, space.encoder, gpu=True), load_codebook(store, space.codebook)
    sentences = _sentences(store, unit.part)
    start, stop = np.searchsorted(sentences["id"].to_numpy(), [unit.first_id, unit.end_id])
    coded = np.empty(stop - start, codebook.coded_type)
    for at in range(0, len(coded), _BATCH):
        batch = sentences[start:stop].slice(at, _BATCH)
        coded[at : at + _BATCH] = codebook.encode(batch["id"].to_numpy(), encoder.encode(batch["text"]))
    file = store.put(folder, ".codes", coded.tobytes())
    return Codes(first_id=unit.first_id, end_id=unit.end_id, rows=len(coded), file=file)


@lru_cache(maxsize=1)
def _sentences(store: Store, part: Part) -> pa.Table:
    return read_part(store, part, ["id", "text"]).combine_chunks()

"""Reading codes back out of shards and out of unfinished work."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from sentbank.bank.parts import deleted_ids, is_among
from sentbank.bank.store import Blob, Store
from sentbank.index.codebook import load_codebook
from sentbank.index.coding import Codes
from sentbank.index.generation import ShardFiles
from sentbank.index.shard import Shard

_SAMPLE = 1024
_SAMPLED_SHARDS = 8
_SAMPLED_CODES = 64


def live_codes(store: Store, codebook_file: Blob, shards: Sequence[ShardFiles]) -> Iterator[np.ndarray]:
    deleted = deleted_ids(store)
    for files in shards:
        for coded in Shard(store, codebook_file, files).coded():
            yield coded[~is_among(coded["id"], deleted)]


def fresh_codes(store: Store, codebook_file: Blob, codes: Sequence[Codes]) -> Iterator[np.ndarray]:
    record = load_codebook(store, codebook_file).coded_type
    for file, units in groupby(codes, lambda unit: unit.file):
        if isinstance(file, Blob):
            yield np.frombuffer(store.get(file), record)
            continue
        # The shard has other sentences too. An id lies in one of these ranges if an odd number of bounds precede it.
        bounds = [bound for unit in units for bound in (unit.first_id, unit.end_id)]
        for coded in live_codes(store, codebook_file, [file]):
            yield coded[np.searchsorted(bounds, coded["id"], "right") % 2 == 1]


def decoded_sample(
    store: Store, codebook_file: Blob, shards: Sequence[ShardFiles], codes: Sequence[Codes]
) -> tuple[np.ndarray, np.ndarray]:
    """The ids and vectors of some sentences, shuffled: queries for an index that has no encoder.

    `codes` are those of all the shards, which are quicker to read, or none.
    """
    codes, shards = codes[:: len(codes) // _SAMPLED_CODES + 1], shards[:: len(shards) // _SAMPLED_SHARDS + 1]
    batches = fresh_codes(store, codebook_file, codes) if codes else live_codes(store, codebook_file, shards)
    rng, share = np.random.default_rng(0), _SAMPLE / sum(piece.rows for piece in codes or shards)
    sample = rng.permutation(np.concatenate([coded[rng.random(len(coded)) < share] for coded in batches]))
    return sample["id"], load_codebook(store, codebook_file).decode(sample)

"""Reading codes back out of shards."""

from collections.abc import Iterator, Sequence

import numpy as np

from sentbank.bank.parts import deleted_ids, is_among
from sentbank.bank.store import Blob, Store
from sentbank.index.codebook import load_codebook
from sentbank.index.generation import ShardFiles
from sentbank.index.shard import Shard

_SAMPLE = 1024
_SAMPLED_SHARDS = 8


def live_codes(store: Store, codebook_file: Blob, shards: Sequence[ShardFiles]) -> Iterator[np.ndarray]:
    deleted = deleted_ids(store)
    for files in shards:
        for coded in Shard(store, codebook_file, files).coded():
            yield coded[~is_among(coded["id"], deleted)]


def decoded_sample(store: Store, codebook_file: Blob, shards: Sequence[ShardFiles]) -> tuple[np.ndarray, np.ndarray]:
    """The ids and vectors of some sentences, shuffled: queries for an index that has no encoder."""
    rng, shards = np.random.default_rng(0), shards[:: -(-len(shards) // _SAMPLED_SHARDS)]
    share = _SAMPLE / sum(shard.rows for shard in shards)
    batches = [coded[rng.random(len(coded)) < share] for coded in live_codes(store, codebook_file, shards)]
    sample = rng.permutation(np.concatenate(batches))
    return sample["id"], load_codebook(store, codebook_file).decode(sample)

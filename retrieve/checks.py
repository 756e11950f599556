"""Checking that an index whose files are sound also gives sound answers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import deleted_ids, without_ids
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Store
from sentbank.bank.verify import Damage
from sentbank.index.generation import Generation
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Shard
from sentbank.retrieve.neighbours import Neighbours
from sentbank.retrieve.shards import in_process

_SAMPLE = 32
# Search is approximate, so the odd miss is no sign of damage.
_LEAST_FOUND = 0.9
# Sentences that the encoder cannot tell apart may stand in for one another.
_SAME_VECTOR = 0.98
_FIX = "Run `sentbank index --rebuild`."


def check_index(store: Store, manifest: Manifest, generation: Generation) -> list[Damage]:
    """Sampled sentences of every shard must find themselves, and the shards must hold every indexed sentence."""
    space, deleted, damaged, live = generation.space, deleted_ids(store), [], 0
    with progress_bar("Checking shards", len(generation.shards), "shards") as bar:
        for files in generation.shards:
            with in_process(store, space.codebook, [files]) as shard:
                neighbours = Neighbours(store, space, [files], shard, Restriction(deleted))
                live += round(neighbours.matching)
                rows = np.random.default_rng(0).choice(files.rows, min(_SAMPLE, files.rows), replace=False)
                sample = without_ids(shard.call(Shard.fetch, {0: (rows,)})[0], deleted)
                # A bank that was indexed from vectors cannot encode its sentences to ask for them.
                found = _find_themselves(neighbours, generation, sample) if space.encoder else len(sample)
            if found < _LEAST_FOUND * len(sample):
                problem = f"finds only {found} of {len(sample)} of its own sentences"
                damaged.append(Damage(path=files.scan.path, problem=problem, fix=_FIX))
            bar.update()
    expected = manifest.sentences - generation.unindexed(store, manifest)
    if live != expected:
        problem = f"has {live:,} sentences in its shards, where there should be {expected:,}"
        damaged.append(Damage(path=f"version {manifest.version}", problem=problem, fix=_FIX))
    return damaged


def _find_themselves(neighbours: Neighbours, generation: Generation, sample: pa.Table) -> int:
    best = neighbours.find(neighbours.encoder.encode(sample["text"]), 1, generation.tuning.plans[0])
    is_self = pc.equal(best["id"], sample["id"].take(best["query"])).to_numpy()
    return int((is_self | (best["score"].to_numpy() >= _SAME_VECTOR)).sum())

"""Finding the cheapest plans that reach a recall on one bank.

Sentences of the bank are the queries, each left out of its own results. The truth is a scan of every list with many
candidates; at k=10, the sentences near the cut are also encoded again, so that what the codes lose is counted too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import deleted_ids, sample_sentences
from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.store import Store
from sentbank.index.generation import Plan, ShardFiles, Space, Tuning
from sentbank.index.restriction import Restriction
from sentbank.retrieve.neighbours import Neighbours
from sentbank.retrieve.shards import OpenShards

# (k, queries): recall varies less between queries when each has more neighbours.
_LEVELS = ((10, 384), (100, 192), (1000, 96))
# Real queries lie further from the bank than its own sentences do, so only this share of the allowed misses is spent.
_SPENT_MISSES = 0.6
# Scanning this many codes takes less time than the rest of a query does.
_FREE_ROWS = 20_000
# Past this share of the allowed misses, encoding again is cheaper than probing enough to make up for the codes.
_MOST_FOR_CODING = 0.8


def tune(
    open_shards: OpenShards,
    store: Store,
    manifest: Manifest,
    space: Space,
    files: Sequence[ShardFiles],
    target: float,
    *,
    queries: tuple[np.ndarray, np.ndarray] | None = None,
) -> Tuning:
    """`queries` are the ids and unit vectors of some sentences of the bank, in random order, if it has no encoder."""
    allowed_misses = (1 - target) * _SPENT_MISSES
    with open_shards(store, space.codebook, files) as shards, progress_bar("Tuning", len(_LEVELS), "plans") as bar:
        neighbours = Neighbours(store, space, files, shards, Restriction(deleted_ids(store)))
        if queries is None:
            sample = sample_sentences(store, manifest, _LEVELS[0][1], seed=3)
            queries = sample["id"].to_numpy(), neighbours.encoder.encode(sample["text"], as_query=True)
        ids, vectors = queries
        trials = [_Trial(neighbours, ids[:count], vectors[:count], k) for k, count in _LEVELS]
        first = trials[0]
        truth = first.found(first.deepest.model_copy(update={"rescore": bool(space.encoder)}))
        # What the codes lose is no greater at larger k, so this figure stands for every level.
        coding_misses = _misses(truth, first.found(first.deepest))
        rescore = coding_misses > allowed_misses * _MOST_FOR_CODING
        plans = []
        for trial in trials:
            plan = trial.cheapest(allowed_misses - (0 if rescore else coding_misses))
            plans.append(plan.model_copy(update={"rescore": rescore}))
            bar.update()
        recall = 1 - _misses(truth, first.found(plans[0]))
    if recall < target:
        notice(f"This index reaches a recall of about {recall:.2f}, short of {target}: its vectors are too much alike.")
    return Tuning(target=target, recall=round(recall, 3), plans=tuple(plans))


@dataclass(frozen=True)
class _Trial:
    neighbours: Neighbours
    ids: np.ndarray
    vectors: np.ndarray
    k: int

    @property
    def deepest(self) -> Plan:
        return Plan(k=self.k, probes=self.neighbours.space.lists, candidates=8 * self.k + 1000)

    def cheapest(self, allowed_misses: float) -> Plan:
        """The fewest candidates and probes that miss at most this share of what the deepest plan finds."""
        deepest, best = self.deepest, self.found(self.deepest)
        plan = deepest.model_copy(update={"probes": math.ceil(deepest.probes * _FREE_ROWS / self.neighbours.rows)})
        # Probes cost far more than candidates, so they get most of the misses.
        plan = self._grow(plan, "probes", best, allowed_misses * 0.85)
        return self._grow(plan.model_copy(update={"candidates": 2 * self.k}), "candidates", best, allowed_misses)

    def found(self, plan: Plan) -> np.ndarray:
        """A number for each pair of a query and one of its k neighbours."""
        table = self.neighbours.find(self.vectors, self.k + 1, plan)
        queries, ids, ranks = (table[name].to_numpy() for name in ("query", "id", "rank"))
        is_self = ids == self.ids[queries]
        found_self = np.bincount(queries[is_self], minlength=len(self.ids))
        wanted = ~is_self & (ranks <= self.k + found_self[queries])
        return np.asarray(ids * len(self.ids) + queries)[wanted]

    def _grow(self, plan: Plan, setting: str, best: np.ndarray, allowed_misses: float) -> Plan:
        """Raise one setting until the misses are few enough, in long strides while they are far too many."""
        most = getattr(self.deepest, setting)
        while (value := getattr(plan, setting)) < most:
            misses = _misses(best, self.found(plan))
            if misses <= allowed_misses:
                return plan
            stride = float(np.clip(math.sqrt(misses / allowed_misses), 1.2, 3))
            plan = plan.model_copy(update={setting: math.ceil(value * stride)})
        return plan.model_copy(update={setting: most})


def _misses(truth: np.ndarray, found: np.ndarray) -> float:
    return 1 - float(np.isin(truth, found).mean()) if len(truth) else 0.0

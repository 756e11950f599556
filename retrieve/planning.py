"""Choosing how to search: probing some lists, scanning them all, or exactly."""

import math

import numpy as np

from sentbank.bank.threads import cpu_threads
from sentbank.index.generation import Generation
from sentbank.index.plans import Plan
from sentbank.retrieve.neighbours import Neighbours
from sentbank.retrieve.request import Request

# Candidates beyond k in a wide scan, for each result.
_LEAST_SPARE = 1
# Means need fewer if they ask for this share of the bank: the centroids then tell most of which sentences are wanted.
_SPARE_FOR_MEANS, _BROAD_SHARE = 0.5, 0.005
_SPARE_DECAY = 0.25
_NEARLY_ALL = 0.95
# Refining cannot resolve scores closely enough for targets above this.
_HIGH_RECALL = 0.95
# A static encoder encodes this many sentences again in a few milliseconds.
_FEW_SENTENCES = 512
# About this many scores are held for a batch, whatever the number of queries.
_BATCH_SCORES = 1 << 20
_MAX_BATCH = 2048
# Less work than this is not worth a lane of its own.
_LEAST_LANE_CANDIDATES = 16_384
_MAX_LANES = 4


class Planner:
    def __init__(self, generation: Generation, neighbours: Neighbours, request: Request) -> None:
        self._space, self._tuning, self._shards = generation.space, generation.tuning, len(generation.shards)
        self._means, self._matching = request.means, neighbours.matching
        self._share = max(neighbours.matching, 1e-3) / max(1, neighbours.rows)
        self.depth = max(1, min(request.depth, neighbours.rows))
        is_cheap = self._space.is_static and neighbours.matching <= _FEW_SENTENCES
        self.is_exact = request.exact or (is_cheap and not request.where.languages)
        self._usual = self.plan(self.depth * (2 if request.distinct else 1))
        # A transformer uses every core by itself.
        encodes = request.rerank or ((self.is_exact or self._usual.rescore) and not self._space.is_static)
        self.lanes = 1 if encodes else min(_MAX_LANES, max(2, cpu_threads()))

    def plan(self, k: int) -> Plan:
        """Probe the lists that tuning found enough, or scan every list.

        A mean of many sentences lies far from every centroid and its neighbours are scattered, as those of any query
        are when k is large. Probing would miss most of them without a sign, so both get the wide scan. A filter gets
        as many more lists as it takes to hold the same number of allowed sentences.
        """
        lists, plans = self._space.lists, self._tuning.plans
        if self.is_exact:
            return Plan(k=k, probes=lists, candidates=8 * k + 4000)
        tuned = next((plan for plan in plans if plan.k >= k), None)
        if tuned and not self._means:
            if self._share >= _NEARLY_ALL:
                return tuned
            return tuned.model_copy(update={"probes": min(lists, round(tuned.probes / self._share)), "reach": None})
        # The scores near the cut crowd less steeply as k grows, so fewer candidates for each result make up for noise.
        spare = (plans[-1].candidates / plans[-1].k - 1) * min(1, plans[-1].k / k) ** _SPARE_DECAY
        is_broad_mean = self._means and k >= _BROAD_SHARE * self._matching
        per_result = 1 + max(_LEAST_SPARE, spare) * (_SPARE_FOR_MEANS if is_broad_mean else 1)
        return Plan(
            k=k,
            probes=lists,
            candidates=max(math.ceil(per_result * k), plans[-1].candidates),
            rescore=self._tuning.target > _HIGH_RECALL or bool(tuned and tuned.rescore),
        )

    def batches(self, positions: np.ndarray) -> list[np.ndarray]:
        """Even batches that fit in memory, and enough of them for every lane."""
        plan = self._usual
        scores = max(plan.candidates, min(plan.candidates, 256) * self._shards, self._space.lists // 4, plan.probes)
        count = -(-len(positions) // max(1, min(_MAX_BATCH, _BATCH_SCORES // scores)))
        lanes = max(1, min(self.lanes, len(positions) * plan.candidates // _LEAST_LANE_CANDIDATES))
        return np.array_split(positions, min(len(positions), -(-count // lanes) * lanes)) if count else []

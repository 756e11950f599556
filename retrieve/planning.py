"""Choosing how hard to search."""

import math

from sentbank.index.generation import Plan, Space, Tuning

_WIDE_CANDIDATES_PER_RESULT = 3
# Refining cannot resolve scores closely enough for targets above this.
_HIGH_RECALL = 0.95
# About this many scores are held at once, whatever the number of queries.
_BATCH_SCORES = 1 << 21
_MAX_BATCH = 4096


def choose_plan(space: Space, tuning: Tuning, k: int, *, means: bool = False, share: float = 1) -> Plan:
    """Probe the lists that tuning found enough, or scan every list.

    A mean of many sentences lies far from every centroid and its neighbours are scattered, as those of any query are
    when k is large. Probing would miss most of them without a sign, so both get the wide scan. A filter that lets
    through a `share` of the sentences gets as many more lists as it takes to hold the same number of them.
    """
    tuned = next((plan for plan in tuning.plans if plan.k >= k), None)
    if tuned and not means:
        return tuned.model_copy(update={"probes": min(space.lists, round(tuned.probes / max(share, 1e-9)))})
    widest = tuning.plans[-1]
    per_result = max(_WIDE_CANDIDATES_PER_RESULT, widest.candidates / widest.k)
    return Plan(
        k=k,
        probes=space.lists,
        candidates=max(math.ceil(per_result * k), widest.candidates),
        rescore=bool(space.encoder) and (tuning.target > _HIGH_RECALL or bool(tuned and tuned.rescore)),
    )


def batch_size(plan: Plan, space: Space, shards: int) -> int:
    """How many queries to search at once."""
    scores_per_query = max(2 * plan.candidates, min(plan.candidates, 256) * shards, space.lists // 4, plan.probes)
    return max(1, min(_MAX_BATCH, _BATCH_SCORES // scores_per_query))

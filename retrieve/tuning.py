"""Finding the cheapest plans that reach a recall on one bank.

Sentences of the bank are the queries, each left out of its own results. One scan of every list, with many candidates,
gives their neighbours. What any cheaper plan would miss then follows from the neighbours' lists and rough ranks, with
no more searching; and what the codes lose follows from the error of the refined scores.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from sentbank.bank.parts import deleted_ids
from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.store import Store
from sentbank.index.generation import ShardFiles, Space
from sentbank.index.plans import Plan, Tuning
from sentbank.index.probes import shortfalls
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Shard
from sentbank.retrieve.hits import Hits, best_first
from sentbank.retrieve.lanes import in_lanes
from sentbank.retrieve.neighbours import DOUBT, Neighbours
from sentbank.retrieve.shards import OpenShards

# (k, queries): recall varies less between queries when each has more neighbours.
_LEVELS = ((10, 512), (100, 192), (1000, 64))
_BATCH = 64
_SAMPLED_SHARDS = 16
_NOISE_QUERIES = 24
# Real queries lie further from the bank than its own sentences do, so only this share of the allowed misses is spent.
_SPENT_MISSES = 0.6
# A small bank is further from more of them, and cheap to search harder.
_SMALL_BANK, _SPENT_IN_A_SMALL_BANK = 1_000_000, 0.45
# Scanning this many codes, or refining this many more candidates, takes less time than the rest of a query does.
_FREE_ROWS = 20_000
_FREE_CANDIDATES = 40
# Keeping and refining a candidate takes as long as scanning this many codes.
_ROWS_PER_CANDIDATE = 250
# And so does encoding a sentence again: by whether the encoder is static.
_ROWS_PER_ENCODING = {True: 5000, False: 2_000_000}
# Past this share of the allowed misses, no probing can safely make up for the codes.
_MOST_FOR_CODING = 0.8
_LEFT_AFTER_ENCODING = 0.1
# What probing misses grows faster away from the bank than what the codes lose, so it may not take all of their share.
_SPENT_WHEN_ENCODING = 0.8


@dataclass(frozen=True)
class _Survey:
    """Every candidate of some queries, by query and then by rough score."""

    query: np.ndarray
    score: np.ndarray
    rank: np.ndarray  # By refined score, from 1.
    shortfall: np.ndarray  # Of its list.
    probes: np.ndarray  # The place of its list among the query's, from 1.
    shortfalls: np.ndarray  # (queries, lists)

    @classmethod
    def joined(cls, parts: Sequence["_Survey"]) -> "_Survey":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class _Option:
    plan: Plan
    cost: float  # For each query, in codes scanned.
    misses: float


def tune(
    open_shards: OpenShards,
    store: Store,
    space: Space,
    files: Sequence[ShardFiles],
    target: float,
    queries: tuple[np.ndarray, np.ndarray] | None,
) -> Tuning:
    """`queries` are the ids and unit vectors of some sentences of the bank, in random order, if it has no encoder."""
    with open_shards(store, space.codebook, files) as shards:
        neighbours = Neighbours(store, space, files, shards, Restriction(deleted_ids(store)))
        ids, vectors = (column[: _LEVELS[0][1]] for column in queries or _sample(neighbours))
        starts, parts = range(0, len(ids), _BATCH), []
        with progress_bar("Tuning", len(ids), "queries") as bar:
            for part in in_lanes(partial(_survey, neighbours, ids, vectors), starts, 4):
                parts.append(part)
                bar.update(len(part[0].shortfalls))
        noise = _noise(neighbours, parts[0][1], vectors)
    surveys = [_Survey.joined([survey for survey, _ in parts[: count // _BATCH]]) for _, count in _LEVELS]

    chosen = [_best_plan(survey, k, target, noise, neighbours) for survey, (k, _) in zip(surveys, _LEVELS, strict=True)]
    if (recall := 1 - chosen[0].misses) < target:
        notice(f"This index reaches a recall of about {recall:.2f}, short of {target}: its codes are too coarse.")
    return Tuning(target=target, recall=round(recall, 3), plans=tuple(option.plan for option in chosen))


def _sample(neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray]:
    count, shards = _LEVELS[0][1], len(neighbours.files)
    numbers = range(0, shards, -(-shards // _SAMPLED_SHARDS))
    sample = pa.concat_tables(neighbours.shards.call(Shard.sample, dict.fromkeys(numbers, (count,))).values())
    sample = sample.sort_by("draw")[:count]
    return sample["id"].to_numpy(), neighbours.encoder.encode(sample["text"], as_query=True)


def _survey(neighbours: Neighbours, ids: np.ndarray, vectors: np.ndarray, start: int) -> tuple[_Survey, Hits]:
    """One batch of the queries; and their best hits, by which to judge the refined scores."""
    codebook, k = neighbours.codebook, max(k for k, count in _LEVELS if start < count)
    queries = vectors[start : start + _BATCH] @ codebook.rotation
    rough = neighbours.candidates(queries, k, Plan(k=k, probes=codebook.lists, candidates=8 * k + 1000))
    hits = neighbours.refined(rough, queries)
    best = np.flatnonzero(hits.score >= hits.kth_scores(2 * _LEVELS[0][0], len(queries))[hits.query])
    others = np.ones(len(hits), bool)
    if len(best):
        others[best] = neighbours.fetch(hits[best])["id"].to_numpy() != ids[start + hits.query[best]]
    near = hits[best[others[best]]]
    hits, rough = hits[others], rough[others]

    asked = {number: (hits.row[places],) for number, places in hits.by_shard().items()}
    lists = np.concatenate([hits.row[:0], *neighbours.shards.call(Shard.lists, asked).values()])
    list_scores = queries @ codebook.centroids.T
    short, places = shortfalls(codebook, list_scores), np.argsort(np.argsort(-list_scores)) + 1
    order, _ = best_first(hits.query, rough.score, -hits.score, len(hits))
    owners, scores, lists = hits.query[order], hits.score[order], lists[order]
    return _Survey(
        start + owners, scores, _ranks(owners, scores), short[owners, lists], places[owners, lists], short
    ), near


def _noise(neighbours: Neighbours, hits: Hits, vectors: np.ndarray) -> float:
    """The error of refined scores, less what all of a query's share, which changes no order."""
    hits = hits[hits.query < _NOISE_QUERIES]
    if not (neighbours.space.encoder and len(hits)):
        return float(neighbours.codebook.noise)
    errors, counts = neighbours.errors(hits, vectors), hits.counts(_NOISE_QUERIES)
    errors -= np.bincount(hits.query, errors)[hits.query] / counts[hits.query]
    return float(np.sqrt(errors @ errors / max(1, len(hits) - np.count_nonzero(counts))))


def _ranks(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    order, places = best_first(queries, scores, np.arange(len(scores)), len(scores))
    ranks = np.empty(len(scores), np.int64)
    ranks[order] = places
    return ranks


def _coding_misses(survey: _Survey, k: int, noise: float) -> float:
    """The share of the k best that errors of this size would push out."""
    near = survey.rank <= (deepest := 2 * k + 100)
    scores, is_best = survey.score[near], survey.rank[near] <= k
    errors = np.random.default_rng(0).standard_normal((len(survey.shortfalls), deepest), np.float32)
    blurred = scores + np.float32(noise) * errors[survey.query[near], survey.rank[near] - 1]
    return float((_ranks(survey.query[near], blurred)[is_best] > k).sum() / max(1, is_best.sum()))


def _best_plan(survey: _Survey, k: int, target: float, noise: float, neighbours: Neighbours) -> _Option:
    """The cheaper of living with what the codes lose, and encoding again the sentences near the cut."""
    spent = _SPENT_IN_A_SMALL_BANK if neighbours.rows < _SMALL_BANK else _SPENT_MISSES
    allowed, coding = (1 - target) * spent, _coding_misses(survey, k, noise)
    plain = _cheapest(survey, k, allowed - min(coding, allowed * _MOST_FOR_CODING), neighbours.rows)
    plain = replace(plain, misses=plain.misses + coding)
    if not neighbours.space.encoder:
        return plain
    left = min(coding * _LEFT_AFTER_ENCODING, allowed * _MOST_FOR_CODING)
    again = _cheapest(survey, k, (allowed - left) * _SPENT_WHEN_ENCODING, neighbours.rows)
    cuts = np.zeros(len(survey.shortfalls), np.float32)
    cuts[survey.query[survey.rank == k]] = survey.score[survey.rank == k]
    doubtful = np.count_nonzero(abs(survey.score - cuts[survey.query]) <= DOUBT * noise) / len(cuts)
    cost = again.cost + doubtful * _ROWS_PER_ENCODING[neighbours.space.is_static]
    if coding <= (1 - target) * _SPENT_MISSES * _MOST_FOR_CODING and plain.cost <= cost:
        return plain
    return _Option(again.plan.model_copy(update={"rescore": True}), cost, again.misses + left)


def _cheapest(survey: _Survey, k: int, allowed: float, rows: int) -> _Option:
    """The cheapest of several ways to divide the allowed misses between lists and candidates."""
    wanted, lists = survey.rank <= k, survey.shortfalls.shape[1]
    if not wanted.any():
        return _Option(Plan(k=k, probes=lists, candidates=2 * k), 0, 0)
    free = min(1, _FREE_ROWS / rows)
    least_reach, options = np.quantile(survey.shortfalls, free), []
    for share in (0, 0.3, 0.5, 0.7, 0.85):
        reach = max(least_reach, np.quantile(survey.shortfall[wanted], 1 - share * allowed, method="higher"))
        scanned = survey.shortfall <= reach
        # The candidates that each neighbour needs: its place among those of its query that are scanned.
        before = np.cumsum(scanned) - scanned
        needed = np.where(scanned, before - before[np.searchsorted(survey.query, survey.query)] + 1, np.inf)[wanted]
        found = np.sort(needed[np.isfinite(needed)])
        enough = min(len(found), math.ceil((1 - allowed) * len(needed)))
        candidates = max(2 * k + _FREE_CANDIDATES, int(found[enough - 1]))
        probes = max(math.ceil(free * lists), math.ceil(np.quantile(survey.probes[wanted], 1 - share * allowed)))
        plan = Plan(k=k, probes=probes, reach=float(reach) if probes < lists else None, candidates=candidates)
        cost = rows * (survey.shortfalls <= reach).mean() + _ROWS_PER_CANDIDATE * candidates
        options.append(_Option(plan, cost, float((needed > candidates).mean())))
    return min(options, key=lambda option: option.cost)

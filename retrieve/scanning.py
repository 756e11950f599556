"""Gathering each query's best candidates by rough score, with the shards together sending few more than that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sentbank.index.probes import Probes
from sentbank.index.restriction import Restriction
from sentbank.index.shard import Shard
from sentbank.retrieve.hits import Hits
from sentbank.retrieve.shards import Shards

# Asking again costs a round trip, so the shards are first asked for at least this many in all, and each for some.
_LEAST_ASKED = 2048
_LEAST_QUOTAS = (8, 256)
# A threshold rests on this many sampled hits, which puts the number of candidates within about 3% of what is wanted.
_SAMPLED_HITS = 1024


@dataclass(frozen=True)
class Scanner:
    shards: Shards
    rows: Sequence[int]
    restrictions: Sequence[Restriction]

    def best(self, probes: Probes, count: int) -> Hits:
        """Each query's best `count`, and any that tie with the last."""
        queries = len(probes.queries)
        least = int(np.clip(_LEAST_ASKED // len(self.rows), *_LEAST_QUOTAS))
        quota = min(count, max(least, 2 * count // len(self.rows)))
        answers = self._ask({number: (probes, min(quota, rows)) for number, rows in enumerate(self.rows)})
        while True:
            scores = np.hstack([shard_scores for shard_scores, _ in answers.values()])
            cut = np.full(queries, -np.inf)
            if scores.shape[1] >= count:
                cut = np.partition(scores, -count, axis=1)[:, -count]
            # A topic can crowd into one shard. If a shard's last hit still makes the cut, it may have more that do.
            hungry = {
                number: unfinished
                for number, (shard_scores, rows) in answers.items()
                if rows.shape[1] < min(count, self.rows[number])
                and len(unfinished := np.flatnonzero((rows[:, -1] >= 0) & (shard_scores[:, -1] >= cut)))
            }
            if not hungry:
                return Hits.joined([_hits(number, *answer, cut) for number, answer in answers.items()])
            asked = {
                number: (probes[unfinished], min(4 * answers[number][1].shape[1], count, self.rows[number]))
                for number, unfinished in hungry.items()
            }
            for number, longer in self._ask(asked).items():
                answers[number] = _replace_queries(answers[number], hungry[number], longer)

    def above_threshold(self, every_list: Probes, count: int) -> Hits:
        """About `count` for each query: whatever beats the score that a sample of the rows puts at that rank."""
        stride = max(1, count // _SAMPLED_HITS)
        sample = replace(self, restrictions=[replace(allowed, stride=stride) for allowed in self.restrictions])
        queries = every_list.queries
        thresholds = sample.best(every_list, count // stride).kth_scores(count // stride, len(queries))
        asked = {number: (queries, thresholds, allowed) for number, allowed in enumerate(self.restrictions)}
        return Hits.joined([Hits.of(number, *found) for number, found in self.shards.call(Shard.sweep, asked).items()])

    def _ask(self, asked: dict[int, tuple[Probes, int]]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return self.shards.call(Shard.scan, {number: (*asked[number], self.restrictions[number]) for number in asked})


def _hits(shard: int, scores: np.ndarray, rows: np.ndarray, cut: np.ndarray) -> Hits:
    chosen = np.flatnonzero((rows >= 0) & (scores >= cut[:, None]))
    return Hits.of(shard, chosen // rows.shape[1], rows.take(chosen), scores.take(chosen))


def _replace_queries(
    answer: tuple[np.ndarray, np.ndarray], queries: np.ndarray, longer: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    padding = [(0, 0), (0, longer[0].shape[1] - answer[0].shape[1])]
    scores, rows = np.pad(answer[0], padding, constant_values=-np.inf), np.pad(answer[1], padding, constant_values=-1)
    scores[queries], rows[queries] = longer
    return scores, rows

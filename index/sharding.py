"""Which ids go in which shard."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sentbank.index.generation import IdRange

MAX_SHARDS = 4096


def shard_ranges(
    old: Sequence[IdRange], new: Sequence[IdRange], shard_rows: int, count: int | None
) -> list[tuple[int, int]]:
    """The `(first_id, end_id)` of each shard, given the present shards and newly encoded sentences after them.

    Without a `count`, old shards stay as they are, except that a small last one takes in the new sentences.
    """
    if count is not None and (new or count != len(old)):
        return _even_ranges([*old, *new], count)
    if new and old and old[-1].rows < shard_rows // 2:
        old, new = old[:-1], [old[-1], *new]
    kept = [(shard.first_id, shard.end_id) for shard in old]
    return kept + _even_ranges(new, -(-sum(piece.rows for piece in new) // shard_rows))


def _even_ranges(pieces: Sequence[IdRange], count: int) -> list[tuple[int, int]]:
    if not pieces:
        return []
    ends = np.cumsum([piece.rows for piece in pieces])
    starts = [0, *ends[:-1]]
    cuts = np.interp(
        np.linspace(0, ends[-1], count + 1)[1:-1],
        np.column_stack([starts, ends]).ravel(),
        [bound for piece in pieces for bound in (piece.first_id, piece.end_id)],
    )
    return list(pairwise(sorted({pieces[0].first_id, *map(round, cuts), pieces[-1].end_id})))

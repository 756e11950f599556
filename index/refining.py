"""Turning rough scores into cosines with the fine codes."""

from itertools import pairwise

import numpy as np

from sentbank.index.codebook_arrays import FINE_LEVELS, FINE_STEP, CodebookArrays

# The codes of this many pairs, as floats, fit the core's own cache.
_BATCH = 192
# From this many pairs for each query on, a matrix product for each query is quicker than gathering their weights.
_LONG_RUN = 48
_TOTAL_WEIGHT = 59_000


def refine(
    codebook: CodebookArrays, queries: np.ndarray, owners: np.ndarray, rough: np.ndarray, fine: np.ndarray
) -> np.ndarray:
    """The cosine of each fine record with the rotated query `queries[owner]`. `owners` is sorted."""
    steps = queries * (codebook.spreads * FINE_STEP).astype(np.float32)
    # Whole weights this small keep every sum exact, so a score does not depend on how the pairs were batched.
    units = np.abs(steps).sum(axis=1).clip(min=1e-20) / _TOTAL_WEIGHT
    steps = np.rint(steps / units[:, None])
    # A byte is low + 16 * high, so weighing it whole and then its low half spares taking out the high half.
    byte_weights = steps[:, 1::2] / 16
    low_weights = steps[:, 0::2] - byte_weights
    codes, detail = fine["code"], np.empty(len(owners), np.float32)
    are_long = len(owners) >= _LONG_RUN * len(queries)
    runs = np.searchsorted(owners, np.arange(len(queries) + 1)).tolist() if are_long else [0, len(owners)]
    step = 4 * _BATCH if are_long else _BATCH
    for owner, (first, end) in enumerate(pairwise(runs)):
        for start in range(first, end, step):
            batch = slice(start, min(end, start + step))
            whole = np.ascontiguousarray(codes[batch])
            whole, low = whole.astype(np.float32), (whole & 15).astype(np.float32)
            if are_long:
                detail[batch] = whole @ byte_weights[owner] + low @ low_weights[owner]
            else:
                chosen = owners[batch]
                detail[batch] = np.vecdot(whole, byte_weights[chosen]) + np.vecdot(low, low_weights[chosen])
    detail -= ((FINE_LEVELS - 1) / 2 * steps.sum(axis=1))[owners]
    return np.asarray((rough + fine["scale"] * detail * units[owners]) * fine["gain"])

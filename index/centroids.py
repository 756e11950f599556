"""Training the lists' centroids and assigning vectors to them: with FAISS on the GPU where this process has one."""

import logging
import math
from functools import cache
from typing import Any

import faiss
import numpy as np
from scipy import sparse

from sentbank.index.faiss_gpus import GPU_LOCK, faiss_gpus, to_gpu

_ITERATIONS = 8
_BATCH_SCORES = 1 << 20
# On the CPU, more lists than this are searched in groups, of which each point tries its nearest few.
_MAX_FLAT_LISTS = 1024
_TRIED_GROUPS = 8
_GROUPED_BATCH = 8192


def train_centroids(points: np.ndarray, lists: int) -> np.ndarray:
    """k-means. It is written out so that its assignments are `Assigner`'s, which stay cheap with many lists."""
    rng = np.random.default_rng(0)
    centroids = points[rng.choice(len(points), lists, replace=False)]
    for _ in range(_ITERATIONS):
        nearest = Assigner(centroids)(points)
        sizes = np.bincount(nearest, minlength=lists)
        shares = (1 / sizes[nearest]).astype(np.float32)
        centroids = sparse.csr_array((shares, (nearest, np.arange(len(points)))), (lists, len(points))) @ points
        centroids[sizes == 0] = points[rng.integers(len(points), size=np.count_nonzero(sizes == 0))]
    return centroids


class Assigner:
    """Finds each point's nearest centroid, or on the CPU and among very many, one that is all but as near."""

    def __init__(self, centroids: np.ndarray) -> None:
        self._centroids = centroids
        with GPU_LOCK:
            self._on_gpu = _gpu_index(centroids) if _gpu_works() else None
        self._groups = _Groups(centroids) if self._on_gpu is None and len(centroids) > _MAX_FLAT_LISTS else None

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if self._on_gpu is not None:
            with GPU_LOCK:
                return np.asarray(self._on_gpu.search(points, 1)[1][:, 0])
        if self._groups is not None:
            starts = range(0, len(points), _GROUPED_BATCH)
            return np.concatenate([self._groups.nearest(points[start : start + _GROUPED_BATCH]) for start in starts])
        return _nearest_on_cpu(points, self._centroids)


class _Groups:
    def __init__(self, centroids: np.ndarray) -> None:
        leaders = train_centroids(centroids, min(_MAX_FLAT_LISTS, 2 * math.isqrt(len(centroids))))
        used, groups = np.unique(_nearest_on_cpu(centroids, leaders), return_inverse=True)
        self._leaders = _Nearness(leaders[used])
        self._members = _split(groups, len(used))
        self._nearness = [_Nearness(centroids[members]) for members in self._members]

    def nearest(self, points: np.ndarray) -> np.ndarray:
        count = min(_TRIED_GROUPS, len(self._members))
        tried = np.argpartition(self._leaders(points), -count, axis=1)[:, -count:].ravel()
        lists, best = np.empty(len(tried), np.int64), np.empty(len(tried), np.float32)
        for tries, members, nearness in zip(
            _split(tried, len(self._members)), self._members, self._nearness, strict=True
        ):
            scores = nearness(points[tries // count])
            nearest = scores.argmax(axis=1)
            lists[tries], best[tries] = members[nearest], scores[np.arange(len(tries)), nearest]
        return np.asarray(lists[best.reshape(-1, count).argmax(axis=1) + count * np.arange(len(points))])


class _Nearness:
    """Scores that order centroids as their distance from a point does, the nearest highest."""

    def __init__(self, centroids: np.ndarray) -> None:
        self._centroids = centroids
        self._half_norms = np.einsum("ld,ld->l", centroids, centroids) / 2

    def __call__(self, points: np.ndarray) -> np.ndarray:
        # NumPy rather than FAISS, whose wheels carry an older and slower BLAS.
        scores = points @ self._centroids.T
        scores -= self._half_norms
        return np.asarray(scores)


def _nearest_on_cpu(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    nearness, step = _Nearness(centroids), max(256, _BATCH_SCORES // len(centroids))
    return np.concatenate([nearness(points[at : at + step]).argmax(axis=1) for at in range(0, len(points), step)])


def _split(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions that hold each number below `count`."""
    order = np.argsort(groups.astype(np.int16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(groups, minlength=count))[:-1])


def _gpu_index(centroids: np.ndarray) -> Any:
    index = to_gpu(faiss.IndexFlatL2(centroids.shape[1]))
    index.add(centroids)
    return index


@cache
def _gpu_works() -> bool:
    """Whether there is a GPU on which FAISS agrees with the CPU."""
    if not faiss_gpus():
        return False
    points = np.random.default_rng(0).standard_normal((1024, 64), np.float32)
    try:
        index = _gpu_index(points[:256])
        agreement = (index.search(points, 1)[1][:, 0] == _nearest_on_cpu(points, points[:256])).mean()
    except RuntimeError:
        agreement = 0
    if agreement < 0.99:
        logging.getLogger(__name__).warning("FAISS does not work on this GPU, so lists are assigned on the CPU.")
    return bool(agreement >= 0.99)

"""Training the lists' centroids and assigning vectors to them: with FAISS on the GPU where this process has one."""

import logging
from functools import cache
from typing import Any

import faiss
import numpy as np

from sentbank.index.encoders.load import has_cuda

_ITERATIONS = 10
_BATCH_SCORES = 1 << 20


def train_centroids(points: np.ndarray, lists: int) -> np.ndarray:
    clustering = faiss.Clustering(points.shape[1], lists)
    clustering.niter = _ITERATIONS
    clustering.min_points_per_centroid = 1
    clustering.train(points, _gpu_index(points.shape[1]) if _gpu_works() else faiss.IndexFlatL2(points.shape[1]))
    return np.asarray(faiss.vector_to_array(clustering.centroids).reshape(lists, -1))


class Assigner:
    """Finds each point's nearest centroid."""

    def __init__(self, centroids: np.ndarray) -> None:
        self._centroids = centroids
        self._on_gpu = _gpu_index(centroids.shape[1]) if _gpu_works() else None
        if self._on_gpu is not None:
            self._on_gpu.add(centroids)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        if self._on_gpu is not None:
            return np.asarray(self._on_gpu.search(points, 1)[1][:, 0])
        return _nearest_on_cpu(points, self._centroids)


def _nearest_on_cpu(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    # NumPy rather than FAISS, whose wheels carry an older and slower BLAS.
    half_norms = np.einsum("ld,ld->l", centroids, centroids) / 2
    nearest = np.empty(len(points), np.int64)
    step = max(256, _BATCH_SCORES // len(centroids))
    for start in range(0, len(points), step):
        scores = points[start : start + step] @ centroids.T
        scores -= half_norms
        nearest[start : start + step] = scores.argmax(axis=1)
    return nearest


def _gpu_index(dimensions: int) -> Any:
    return faiss.index_cpu_to_gpu(_gpu_resources(), 0, faiss.IndexFlatL2(dimensions))


@cache
def _gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(256 << 20)  # The default would crowd the encoder that shares the card.
    return resources


@cache
def _gpu_works() -> bool:
    """Whether there is a GPU on which FAISS agrees with the CPU. Its wheels do not cover every card."""
    if not has_cuda() or faiss.get_num_gpus() == 0:
        return False
    points = np.random.default_rng(0).standard_normal((1024, 64), np.float32)
    try:
        index = _gpu_index(64)
        index.add(points[:256])
        agreement = (index.search(points, 1)[1][:, 0] == _nearest_on_cpu(points, points[:256])).mean()
    except RuntimeError:
        agreement = 0
    if agreement < 0.99:
        logging.getLogger(__name__).warning("FAISS does not work on this GPU, so lists are assigned on the CPU.")
    return bool(agreement >= 0.99)

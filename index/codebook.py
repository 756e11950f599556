"""Training a codebook, and coding and scoring with it on the CPU."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import faiss
import numpy as np

from sentbank.bank.store import Blob, Store
from sentbank.index.centroids import Assigner, train_centroids
from sentbank.index.codebook_arrays import FINE_LEVELS, FINE_STEP, MAX_GAIN, SCALE_RANGE, CodebookArrays
from sentbank.index.ivfpq import empty_ivfpq
from sentbank.index.layout import Layout

_LEAST_SAMPLE = 4096
_PRODUCT_SAMPLE = 16_384
_BATCH = 2048
# These many vectors and their scores stay in a core's own cache.
_CODING_BATCH = 512
_MAX_CODING_BATCH = 8192


class Codebook(CodebookArrays):
    @classmethod
    def train(cls, vectors: np.ndarray, layout: Layout) -> "Codebook":
        vectors = _padded(vectors, max(_LEAST_SAMPLE, layout.lists))
        width = layout.dimensions // layout.subspaces
        rotation = _principal_rotation(vectors, layout.subspaces, width)
        points = vectors @ rotation
        centroids = train_centroids(points, layout.lists)
        points = points[:: -(-len(points) // _PRODUCT_SAMPLE)]
        residuals = points - centroids[Assigner(centroids)(points)]
        product = faiss.ProductQuantizer(layout.dimensions, layout.subspaces, layout.bits)
        product.cp.min_points_per_centroid = 1
        product.cp.niter = 12
        product.train(residuals)
        spreads = (residuals - product.decode(product.compute_codes(residuals))).std(axis=0)
        codebook = cls(
            rotation=rotation,
            centroids=centroids,
            subcentroids=faiss.vector_to_array(product.centroids).reshape(layout.subspaces, -1, width),
            # The floor leaves room on axes that the sample hardly uses, for text that comes later.
            spreads=spreads.clip(min=spreads.mean() / 4 + 1e-6),
            noise=np.zeros(()),
        )
        return replace(codebook, noise=codebook._score_noise(vectors[:: -(-len(vectors) // _BATCH)]))

    def encode(self, ids: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """One `coded_type` record for each unit vector."""
        coded = np.empty(len(ids), self.coded_type)
        coded["id"] = ids
        # Very many lists are searched in groups, which takes larger batches.
        rows = max(_CODING_BATCH, min(self.lists // 4, _MAX_CODING_BATCH))
        for start in range(0, len(ids), rows):
            self._encode_into(coded[start : start + rows], vectors[start : start + rows] @ self.rotation)
        return coded

    def decode(self, coded: np.ndarray) -> np.ndarray:
        """The unit vectors that records describe."""
        fine = coded["fine"]
        points = self.centroids[coded["list"]] + self._product.decode(np.ascontiguousarray(coded["scan"]))
        points += fine["scale"][:, None] * self._scalar.decode(np.ascontiguousarray(fine["code"]))
        return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True) @ self.rotation.T)

    def nearest_lists(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For rotated queries, the `count` best lists, best first, and their centroids' scores."""
        scores = queries @ self.centroids.T
        lists = np.argpartition(-scores, count - 1, axis=1)[:, :count]
        lists = np.take_along_axis(lists, np.argsort(-np.take_along_axis(scores, lists, axis=1), axis=1), axis=1)
        return lists, np.take_along_axis(scores, lists, axis=1)

    def empty_index(self) -> Any:
        """A trained FAISS IVF-PQ index that takes this codebook's lists and scan codes."""
        return empty_ivfpq(self.centroids, self.subcentroids)

    def _encode_into(self, coded: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Returns the points as their codes describe them."""
        coded["list"] = lists = self._assign(points)
        missed = points - self.centroids[lists]
        coded["scan"] = scan = self._scan_codes(missed)
        missed -= self._product.decode(scan)
        # Each vector has its own scale, so that unusual ones are not clipped.
        fine = coded["fine"]
        fine["scale"] = np.sqrt(np.square(missed) @ self.spreads**-2 / len(self.spreads)).clip(*SCALE_RANGE)
        scales = fine["scale"].astype(np.float32)[:, None]
        fine["code"] = code = self._scalar.compute_codes(missed / scales)
        described = points - missed + scales * self._scalar.decode(code)
        # The gain makes a vector's score against itself 1, which removes most of the error for close neighbours.
        fine["gain"] = 1 / np.einsum("nd,nd->n", points, described).clip(min=1 / MAX_GAIN)
        return np.asarray(described)

    def _scan_codes(self, residuals: np.ndarray) -> np.ndarray:
        """What `ProductQuantizer.compute_codes` gives; for 4 bits, in half its time."""
        if self.layout.bits != 4:
            return np.asarray(self._product.compute_codes(residuals))
        subspaces, levels, width = self.subcentroids.shape
        pieces = np.ones((subspaces, width + 1, len(residuals)), np.float32)
        pieces[:, :width] = residuals.T.reshape(subspaces, width, -1)
        scores = self._scorers @ pieces
        # With each level's number in the last bits of its score, `max` does the work of the far slower `argmax`.
        bits = scores.view(np.int32)
        bits &= -levels
        bits |= np.arange(levels, dtype=np.int32)[:, None]
        best = scores.max(axis=1).view(np.int32).astype(np.uint8) & (levels - 1)
        return np.asarray(best[::2] | best[1::2] << 4).T.copy()

    def _score_noise(self, vectors: np.ndarray) -> np.ndarray:
        coded = np.empty(len(vectors), self.coded_type)
        described = self._encode_into(coded, vectors @ self.rotation) * coded["fine"]["gain"][:, None]
        return np.asarray((vectors[::8] @ (vectors - described @ self.rotation.T).T).std())

    @cached_property
    def _assign(self) -> Assigner:
        return Assigner(self.centroids)

    @cached_property
    def _scorers(self) -> np.ndarray:
        """Against a piece with a 1 appended, these score the nearest subcentroid highest."""
        return np.concatenate([self.subcentroids, np.square(self.subcentroids).sum(axis=2, keepdims=True) / -2], axis=2)

    @cached_property
    def _product(self) -> Any:
        product = faiss.ProductQuantizer(self.layout.dimensions, self.layout.subspaces, self.layout.bits)
        faiss.copy_array_to_vector(self.subcentroids.ravel(), product.centroids)
        return product

    @cached_property
    def _scalar(self) -> Any:
        # FAISS decodes level c of a range (low, width) as low + width * (c + 0.5) / 15.
        scalar = faiss.ScalarQuantizer(len(self.spreads), faiss.ScalarQuantizer.QT_4bit)
        steps = self.spreads * FINE_STEP
        faiss.copy_array_to_vector(
            np.concatenate([-FINE_LEVELS // 2 * steps, (FINE_LEVELS - 1) * steps]), scalar.trained
        )
        return scalar


@lru_cache(maxsize=2)
def load_codebook(store: Store, blob: Blob) -> Codebook:
    return Codebook.from_bytes(store.get(blob))


def _padded(vectors: np.ndarray, count: int) -> np.ndarray:
    """At least `count` vectors: a small bank's are filled out with blurred copies, to have enough to train on."""
    if len(vectors) >= count:
        return vectors
    rng = np.random.default_rng(0)
    blur = max(float(vectors.std(axis=0).mean()), 1e-3) / 2
    copies = rng.choice(vectors, count - len(vectors))
    # A handful of vectors says little of where later ones will lie, so some copies are all blur.
    copies[: len(copies) // (2 * len(vectors) ** 2)] = 0
    copies += blur * rng.standard_normal(copies.shape, np.float32)
    return np.vstack([vectors, copies / np.linalg.norm(copies, axis=1, keepdims=True)])


def _principal_rotation(vectors: np.ndarray, subspaces: int, width: int) -> np.ndarray:
    """The strongest axes, dealt out to the subspaces so that each has a like share of the variance."""
    moments = np.zeros((vectors.shape[1],) * 2)
    for start in range(0, len(vectors), _BATCH):
        batch = vectors[start : start + _BATCH].astype(np.float64)
        moments += batch.T @ batch
    axes = np.linalg.eigh(moments).eigenvectors[:, ::-1][:, : subspaces * width]
    axes = np.pad(axes, [(0, 0), (0, subspaces * width - axes.shape[1])])
    deal = np.arange(subspaces * width).reshape(width, subspaces)
    deal[1::2] = deal[1::2, ::-1]
    return np.ascontiguousarray(axes[:, deal.T.ravel()], np.float32)

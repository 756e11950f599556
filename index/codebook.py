"""The codebook that all shards share: how a unit vector becomes a list, a scan code and a fine code.

A vector is rotated onto its principal axes, then described three times over, each time by what the step before missed:
its list's centroid, a 4-bit product code that search keeps in memory, and a 4-bit scalar code that stays on disk.
"""

import io
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import faiss
import numpy as np

from sentbank.bank.store import Blob, Store
from sentbank.index.centroids import Assigner, train_centroids

# These two bound a sentence's cost: 48 bytes of scan code in memory, and 192 of fine code on disk.
_MAX_SUBSPACES = 96
_MAX_DIMENSIONS = 384
_LEVELS = 16
# The best spacing of 16 even levels for a normal variable, in standard deviations.
_FINE_STEP = 0.335
_LEAST_SAMPLE = 4096
_PRODUCT_SAMPLE = 16_384
_BATCH = 2048


def list_count(sentences: int) -> int:
    """The power of two at or below the square root, which balances assigning to lists against scanning them."""
    return min(65_536, 1 << (sentences.bit_length() - 1) // 2)


def sample_size(sentences: int) -> int:
    return min(sentences, max(2048, 32 * list_count(sentences)))


@dataclass(frozen=True, eq=False)
class Codebook:
    rotation: np.ndarray  # (encoder's dimensions, dimensions)
    centroids: np.ndarray  # (lists, dimensions)
    subcentroids: np.ndarray  # (subspaces, 16, dimensions / subspaces)
    spreads: np.ndarray  # (dimensions): the standard deviation of what the fine code describes
    noise: np.ndarray  # (): the standard deviation of a refined score's error

    @classmethod
    def train(cls, vectors: np.ndarray, lists: int) -> "Codebook":
        vectors = _padded(vectors, max(_LEAST_SAMPLE, lists))
        blank = cls.blank(vectors.shape[1], lists)
        rotation = _principal_rotation(vectors, *blank.subcentroids.shape[::2])
        points = vectors @ rotation
        centroids = train_centroids(points, lists)
        points = points[:_PRODUCT_SAMPLE]
        residuals = points - centroids[Assigner(centroids)(points)]
        product = faiss.ProductQuantizer(rotation.shape[1], len(blank.subcentroids), 4)
        product.cp.niter = 12
        product.train(residuals)
        spreads = (residuals - product.decode(product.compute_codes(residuals))).std(axis=0)
        codebook = replace(
            blank,
            rotation=rotation,
            centroids=centroids,
            subcentroids=faiss.vector_to_array(product.centroids).reshape(blank.subcentroids.shape),
            # The floor leaves room on axes that the sample hardly uses, for text that comes later.
            spreads=spreads.clip(min=spreads.mean() / 4 + 1e-6),
        )
        return replace(codebook, noise=codebook._score_noise(vectors[-_BATCH:]))

    @classmethod
    def blank(cls, encoder_dimensions: int, lists: int) -> "Codebook":
        """An untrained codebook with the shapes of a trained one, and so its speed."""
        width = -(-min(encoder_dimensions, _MAX_DIMENSIONS) // _MAX_SUBSPACES)
        subspaces = min(_MAX_SUBSPACES, 8 * -(-encoder_dimensions // (8 * width)))
        dimensions = subspaces * width
        return cls(
            rotation=np.eye(encoder_dimensions, dimensions, dtype=np.float32),
            centroids=np.zeros((lists, dimensions), np.float32),
            subcentroids=np.zeros((subspaces, _LEVELS, width), np.float32),
            spreads=np.ones(dimensions, np.float32),
            noise=np.zeros(()),
        )

    def to_bytes(self) -> bytes:
        # Arrays end to end rather than .npz, whose time stamps would give equal codebooks different checksums.
        file = io.BytesIO()
        for field in fields(self):
            np.save(file, getattr(self, field.name))
        return file.getvalue()

    @property
    def lists(self) -> int:
        return len(self.centroids)

    @cached_property
    def fine_type(self) -> np.dtype:
        """A score is `(scan score + scale * query·decoded code) * gain`."""
        return np.dtype([("code", "u1", len(self.spreads) // 2), ("scale", "<f2"), ("gain", "<f2")])

    @cached_property
    def coded_type(self) -> np.dtype:
        scan_bytes = len(self.subcentroids) // 2
        return np.dtype([("id", "<i8"), ("list", "<i4"), ("scan", "u1", scan_bytes), ("fine", self.fine_type)])

    def encode(self, ids: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """One `coded_type` record for each unit vector."""
        coded = np.empty(len(ids), self.coded_type)
        coded["id"] = ids
        for start in range(0, len(ids), _BATCH):
            self._encode_into(coded[start : start + _BATCH], vectors[start : start + _BATCH] @ self.rotation)
        return coded

    def nearest_lists(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For rotated queries, the `count` best lists, best first, and their centroids' scores."""
        scores = queries @ self.centroids.T
        lists = np.argpartition(-scores, count - 1, axis=1)[:, :count]
        lists = np.take_along_axis(lists, np.argsort(-np.take_along_axis(scores, lists, axis=1), axis=1), axis=1)
        return lists, np.take_along_axis(scores, lists, axis=1)

    def refine(self, queries: np.ndarray, scan_scores: np.ndarray, fine: np.ndarray) -> np.ndarray:
        """Cosines for pairs of a rotated query and a sentence's fine record."""
        detail = np.einsum("nd,nd->n", queries, self._scalar.decode(np.ascontiguousarray(fine["code"])))
        return np.asarray((scan_scores + fine["scale"] * detail) * fine["gain"])

    def empty_index(self) -> Any:
        """A trained FAISS IVF-PQ index that takes this codebook's lists and scan codes."""
        dimensions = self.centroids.shape[1]
        quantizer = faiss.IndexFlatIP(dimensions)
        quantizer.add(self.centroids)
        index = faiss.IndexIVFPQ(quantizer, dimensions, self.lists, self._product.M, 4, faiss.METRIC_INNER_PRODUCT)
        index.pq = self._product
        index.is_trained = True
        return index

    def _encode_into(self, coded: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Returns the points as their codes describe them."""
        coded["list"] = lists = self._assign(points)
        missed = points - self.centroids[lists]
        coded["scan"] = scan = self._product.compute_codes(missed)
        missed -= self._product.decode(scan)
        # Each vector has its own scale, so that unusual ones are not clipped.
        fine = coded["fine"]
        fine["scale"] = np.sqrt(np.square(missed) @ self.spreads**-2 / len(self.spreads)).clip(1e-4, 6e4)
        scales = fine["scale"].astype(np.float32)[:, None]
        fine["code"] = code = self._scalar.compute_codes(missed / scales)
        described = points - missed + scales * self._scalar.decode(code)
        # The gain makes a vector's score against itself 1, which removes most of the error for close neighbours.
        fine["gain"] = 1 / np.einsum("nd,nd->n", points, described).clip(min=0.25)
        return np.asarray(described)

    def _score_noise(self, vectors: np.ndarray) -> np.ndarray:
        coded = np.empty(len(vectors), self.coded_type)
        described = self._encode_into(coded, vectors @ self.rotation) * coded["fine"]["gain"][:, None]
        return np.asarray((vectors[:256] @ (vectors - described @ self.rotation.T).T).std())

    @cached_property
    def _assign(self) -> Assigner:
        return Assigner(self.centroids)

    @cached_property
    def _product(self) -> Any:
        product = faiss.ProductQuantizer(self.centroids.shape[1], len(self.subcentroids), 4)
        faiss.copy_array_to_vector(self.subcentroids.ravel(), product.centroids)
        return product

    @cached_property
    def _scalar(self) -> Any:
        # FAISS decodes level c of a range (low, width) as low + width * (c + 0.5) / 15.
        scalar = faiss.ScalarQuantizer(len(self.spreads), faiss.ScalarQuantizer.QT_4bit)
        steps = self.spreads * _FINE_STEP
        faiss.copy_array_to_vector(np.concatenate([-_LEVELS // 2 * steps, (_LEVELS - 1) * steps]), scalar.trained)
        return scalar


@lru_cache(maxsize=2)
def load_codebook(store: Store, blob: Blob) -> Codebook:
    file = io.BytesIO(store.get(blob))
    return Codebook(*(np.load(file) for _ in fields(Codebook)))


def _padded(vectors: np.ndarray, count: int) -> np.ndarray:
    """At least `count` vectors: a small bank's are filled out with blurred copies, to have enough to train on."""
    if len(vectors) >= count:
        return vectors
    rng = np.random.default_rng(0)
    blur = max(float(vectors.std(axis=0).mean()), 1e-3) / 2
    copies = rng.choice(vectors, count - len(vectors))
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

"""The codebook that all shards share, as plain arrays: how a unit vector becomes a list, a scan code and a fine code.

A vector is rotated onto its principal axes, then described three times over, each time by what the step before missed:
its list's centroid, a product code that search keeps in memory, and a 4-bit scalar code that stays on disk.
"""

import io
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from sentbank.index.layout import Layout

FINE_LEVELS = 16
# The best spacing of 16 even levels for a normal variable, in standard deviations.
FINE_STEP = 0.335
# A fine code's scale is stored in 16 bits.
SCALE_RANGE = (1e-4, 6e4)
MAX_GAIN = 4


def fine_type(dimensions: int) -> np.dtype:
    """A score is `(scan score + scale * query·decoded code) * gain`."""
    return np.dtype([("code", "u1", (dimensions // 2,)), ("scale", "<f2"), ("gain", "<f2")])


@dataclass(frozen=True, eq=False)
class CodebookArrays:
    rotation: np.ndarray  # (encoder's dimensions, dimensions)
    centroids: np.ndarray  # (lists, dimensions)
    subcentroids: np.ndarray  # (subspaces, 2 ** bits, dimensions / subspaces)
    spreads: np.ndarray  # (dimensions): the standard deviation of what the fine code describes
    noise: np.ndarray  # (): the standard deviation of a refined score's error

    @classmethod
    def random(cls, encoder_dimensions: int, layout: Layout) -> Self:
        """An untrained codebook with the shapes of a trained one, and so its speed."""
        rng, size = np.random.default_rng(0), np.float32(layout.dimensions**-0.5 / 2)
        subspaces = (layout.subspaces, 1 << layout.bits, layout.dimensions // layout.subspaces)
        return cls(
            rotation=np.eye(encoder_dimensions, layout.dimensions, dtype=np.float32),
            centroids=size * rng.standard_normal((layout.lists, layout.dimensions), np.float32),
            subcentroids=size * rng.standard_normal(subspaces, np.float32),
            spreads=np.full(layout.dimensions, size),
            noise=np.zeros(()),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        file = io.BytesIO(data)
        return cls(*(np.load(file) for _ in fields(cls)))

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
    def layout(self) -> Layout:
        subspaces, levels, width = self.subcentroids.shape
        return Layout(dimensions=subspaces * width, lists=self.lists, subspaces=subspaces, bits=levels.bit_length() - 1)

    @cached_property
    def fine_type(self) -> np.dtype:
        return fine_type(len(self.spreads))

    @cached_property
    def coded_type(self) -> np.dtype:
        scan = ("scan", "u1", (self.layout.scan_bytes,))
        return np.dtype([("id", "<i8"), ("list", "<i4"), scan, ("fine", self.fine_type)])

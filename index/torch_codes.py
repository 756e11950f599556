"""Vectors to codes with torch alone, on the device that holds the vectors. The codes are the ones that FAISS gives."""

import numpy as np
import torch
from torch import Tensor

from sentbank.index.codebook_arrays import FINE_LEVELS, FINE_STEP, MAX_GAIN, SCALE_RANGE, CodebookArrays

_BATCH_SCORES = {"cpu": 1 << 22, "cuda": 1 << 28}


class TorchCoder:
    def __init__(self, codebook: CodebookArrays, device: torch.device | str) -> None:
        self._device = torch.device(device)
        self._coded_type = codebook.coded_type
        self._rotation, self._centroids, self._subcentroids, self._spreads = (
            torch.tensor(array, device=self._device)
            for array in (codebook.rotation, codebook.centroids, codebook.subcentroids, codebook.spreads)
        )
        # Half precision can only swap lists that are all but equally near, and the codes describe the one chosen.
        search_type = torch.float16 if self._device.type == "cuda" else torch.float32
        self._search_centroids = self._centroids.T.to(search_type)
        self._list_offsets = (self._centroids.square().sum(1) / -2).to(search_type)
        self._level_offsets = self._subcentroids.square().sum(2)[:, None] / -2
        widest = max(codebook.lists, self._level_offsets.numel())
        self._batch = max(1, _BATCH_SCORES[self._device.type] // widest)

    @torch.inference_mode()
    def encode(self, ids: np.ndarray, vectors: Tensor | np.ndarray) -> np.ndarray:
        """One `coded_type` record for each unit vector. Only the codes leave the device."""
        coded = np.empty(len(ids), self._coded_type)
        coded["id"] = ids
        if len(ids):
            batches = torch.as_tensor(vectors, device=self._device).split(self._batch)
            lists, scan, code, scale, gain = zip(*map(self._encode_batch, batches), strict=True)
            fine = coded["fine"]
            coded["list"], coded["scan"], fine["code"], fine["scale"], fine["gain"] = (
                torch.cat(pieces).cpu().numpy() for pieces in (lists, scan, code, scale, gain)
            )
        return coded

    def _encode_batch(self, vectors: Tensor) -> tuple[Tensor, ...]:
        points = vectors.float() @ self._rotation
        lists = torch.addmm(self._list_offsets, points.to(self._list_offsets.dtype), self._search_centroids).argmax(1)
        missed = points - self._centroids[lists]

        subspaces, levels, width = self._subcentroids.shape
        pieces = missed.view(-1, subspaces, width).transpose(0, 1)
        scan = torch.baddbmm(self._level_offsets, pieces, self._subcentroids.mT).argmax(2).T
        missed -= self._subcentroids[torch.arange(subspaces, device=self._device), scan].flatten(1)

        scale = (missed / self._spreads).square().mean(1).sqrt().clamp(*SCALE_RANGE).half()
        steps = scale.float()[:, None] * self._spreads * FINE_STEP
        code = (missed / steps + FINE_LEVELS // 2).floor().clamp(0, FINE_LEVELS - 1)
        described = points - missed + steps * (code - (FINE_LEVELS - 1) / 2)
        gain = 1 / (points * described).sum(1).clamp(min=1 / MAX_GAIN)
        return lists.int(), _nibbles(scan) if levels == 16 else scan.byte(), _nibbles(code), scale, gain.half()


def _nibbles(codes: Tensor) -> Tensor:
    """Two 4-bit codes a byte, the first in the low half."""
    return (codes[:, ::2] + 16 * codes[:, 1::2]).byte()

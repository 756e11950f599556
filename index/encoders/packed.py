"""Running a BERT-family model on batches with no padding between sentences."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sentbank.index.encoders.attention import Attention
from sentbank.index.encoders.bert import Bert
from sentbank.index.encoders.device import Cpu, Cuda
from sentbank.index.encoders.packed_layers import PackedLayers, layer_norm
from sentbank.index.encoders.spec import EncoderSpec
from sentbank.index.encoders.tokens import Tokens

_SHORTEST_SHAPE = 16


class PackedRunner:
    """Sentences go longest first, in batches of up to `budget` tokens.

    With `graphs`, a batch runs at the full budget through one of a few recordings, chosen by its longest sentence: the
    attention kernels start work for every place that a sentence could fill, so one shape for all would waste most.
    """

    def __init__(
        self,
        bert: Bert,
        spec: EncoderSpec,
        dtype: torch.dtype,
        budget: int,
        attention: Attention,
        *,
        graphs: bool = False,
        compiled: bool = False,
    ) -> None:
        self.budget = max(budget, spec.max_tokens)
        self._bert, self._spec, self.graphs = bert, spec, graphs
        self._layers = PackedLayers(bert, dtype, attention)
        # The norm is the one kernel left that compiling improves, and alone it compiles in seconds.
        self._norm = torch.compile(layer_norm, fullgraph=True, dynamic=False) if compiled else layer_norm
        self._start_afresh()

    def halve(self) -> bool:
        """Use half the memory from now on, if a sentence would still fit."""
        if self.budget // 2 < self._spec.max_tokens:
            return False
        self.budget //= 2
        self._start_afresh()
        return True

    @torch.no_grad()
    def __call__(self, tokens: Tokens) -> Tensor:
        """Float32 vectors on the model's device. Nothing here waits for it, so packing runs ahead of computing."""
        pooled, lengths = [], tokens.lengths
        order = np.argsort(-lengths, kind="stable")
        for rows, longest in self._batches(lengths[order]):
            pooled.append(self._pooled(tokens.take(order[rows]), longest))
        features = {"sentence_embedding": torch.cat(pooled)[self._device.upload(order.argsort())].float()}
        for module in self._bert.head:
            features = module(features)
        return features["sentence_embedding"][:, : self._spec.dimensions].contiguous()

    def _start_afresh(self) -> None:
        self._device = Cuda() if self._bert.network.device.type == "cuda" else Cpu()
        self._recordings: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}

    def _slots(self, longest: int) -> int:
        """Room for a full batch of sentences that are half as long as `longest`."""
        return max(1, 2 * self.budget // longest)

    def _batches(self, falling_lengths: np.ndarray) -> Iterator[tuple[slice, int]]:
        """Each batch's rows, and a power of two that none of its sentences is longer than."""
        offsets, start = np.append(0, falling_lengths.cumsum()), 0
        while start < len(falling_lengths):
            longest = max(_SHORTEST_SHAPE, 1 << int(falling_lengths[start] - 1).bit_length())
            fitting = int(np.searchsorted(offsets, offsets[start] + self.budget, "right")) - 1
            stop = min(fitting, start + self._slots(longest))
            yield slice(start, stop), longest
            start = stop

    def _pooled(self, batch: Tokens, longest: int) -> Tensor:
        count = len(batch.ids)
        # A few queries are quicker at their own size than at the budget's.
        recorded = self.graphs and count >= self.budget // 4
        size, slots = (self.budget, self._slots(longest)) if recorded else (count, len(batch))
        # Ids, positions and offsets travel in one copy. Spare slots hold empty sentences.
        packed = np.zeros(2 * size + slots + 1, np.int32)
        packed[:count] = batch.ids
        packed[size : size + count] = np.arange(count) - np.repeat(batch.offsets[:-1], batch.lengths)
        packed[2 * size :] = np.pad(batch.offsets, (0, slots - len(batch)), "edge")
        inputs = self._device.upload(packed)
        ids, positions, offsets = inputs.split([size, size, slots + 1])
        state = self._replay(inputs, longest) if recorded else self._layers(ids, positions, offsets, longest)
        starts = offsets[: len(batch)]
        if self._bert.pooling == "cls":
            return state[starts]
        every_token = torch.arange(count, dtype=starts.dtype, device=starts.device)
        return functional.embedding_bag(every_token, state, starts, mode=self._bert.pooling)

    def _replay(self, inputs: Tensor, longest: int) -> Tensor:
        if longest not in self._recordings:
            fixed = inputs.clone()
            ids, positions, offsets = fixed.split([self.budget, self.budget, self._slots(longest) + 1])
            compute = partial(self._layers, ids, positions, offsets, longest, self._norm)
            self._recordings[longest] = fixed, self._device.record(compute)
        fixed, replay = self._recordings[longest]
        fixed.copy_(inputs)
        return replay()

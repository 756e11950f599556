"""BERT's layers over sentences laid end to end, in seven kernels a layer.

So narrow a model is bound by memory, so whatever can ride on a matrix product does: biases, GELU and the residual sum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sentbank.index.encoders.attention import Attention
from sentbank.index.encoders.bert import Bert


def layer_norm(state: Tensor, scale: Tensor, shift: Tensor, epsilon: float) -> Tensor:
    return functional.layer_norm(state, state.shape[1:], scale, shift, epsilon)


@dataclass(frozen=True)
class _Block:
    """A LayerNorm and the half of a layer that reads it: `state + narrow(mix(widen(state)))`.

    A product can add the residual or a bias, but not both. So `narrow`'s bias is added by the norm before it, and taken
    out again of what `widen` sees through `widen_bias`.
    """

    scale: Tensor
    shift: Tensor
    widen: Tensor
    widen_bias: Tensor
    narrow: Tensor

    @classmethod
    def of(cls, norm: Any, widening: list[Any], narrowing: Any, dtype: torch.dtype) -> "_Block":
        widen = torch.cat([layer.weight for layer in widening])
        widen_bias = torch.cat([layer.bias for layer in widening]) - widen @ narrowing.bias
        parts = norm.weight, norm.bias + narrowing.bias, widen.T, widen_bias, narrowing.weight.T
        return cls(*(part.detach().to(dtype) for part in parts))


class PackedLayers:
    @torch.no_grad()
    def __init__(self, bert: Bert, dtype: torch.dtype, attention: Attention) -> None:
        network = bert.network
        self._attention = attention
        self._heads, self._epsilon = network.config.num_attention_heads, network.config.layer_norm_eps
        self._words = network.embeddings.word_embeddings.weight.detach().to(dtype)
        self._positions = bert.positions.to(dtype)
        self._layers: list[tuple[_Block, _Block]] = []
        norm = network.embeddings.LayerNorm
        for layer in network.encoder.layer:
            inner, output = layer.attention.self, layer.attention.output
            attend = _Block.of(norm, [inner.query, inner.key, inner.value], output.dense, dtype)
            feed = _Block.of(output.LayerNorm, [layer.intermediate.dense], layer.output.dense, dtype)
            self._layers.append((attend, feed))
            norm = layer.output.LayerNorm
        self._last_norm = norm.weight.detach().to(dtype), norm.bias.detach().to(dtype)

    def __call__(
        self, ids: Tensor, positions: Tensor, offsets: Tensor, longest: int, norm: Callable[..., Tensor] = layer_norm
    ) -> Tensor:
        """The last hidden state, (tokens, width)."""
        state = functional.embedding(ids, self._words) + functional.embedding(positions, self._positions)
        for attend, feed in self._layers:
            state = norm(state, attend.scale, attend.shift, self._epsilon)
            projected = torch.addmm(attend.widen_bias, state, attend.widen)
            query, key, value = projected.unflatten(1, (3, self._heads, -1)).unbind(1)
            state.addmm_(self._attention(query, key, value, offsets, longest).flatten(1), attend.narrow)
            state = norm(state, feed.scale, feed.shift, self._epsilon)
            state.addmm_(torch._addmm_activation(feed.widen_bias, state, feed.widen, use_gelu=True), feed.narrow)
        return norm(state, *self._last_norm, self._epsilon)

"""Attention within each sentence of a packed batch.

Queries, keys and values are (tokens, heads, width). Sentence i has the rows `offsets[i]:offsets[i + 1]`, which may be
none, and none has more than `longest`. Rows after the last sentence come back holding anything.
"""

from collections.abc import Callable
from itertools import groupby, pairwise
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

Attention: TypeAlias = Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor]


def flash(query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """FlashAttention, for CUDA cards from the A100 on."""
    return torch.as_tensor(varlen_attn(query, key, value, offsets, offsets, longest, longest))


def efficient(query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """The kernel behind torch's jagged tensors. It runs on older cards too, and its smaller tiles suit sentences."""
    output: Tensor = torch.ops.aten._efficient_attention_forward(
        query[None], key[None], value[None], None, offsets, offsets, longest, longest, 0.0, 0
    )[0]
    return output[0]


def by_length(query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, longest: int) -> Tensor:
    """On any device: neighbouring sentences of one length are an ordinary batch. A CUDA graph cannot hold this."""
    output, start = query.new_empty(query.shape), 0
    for length, sentences in groupby(end - begin for begin, end in pairwise(offsets.tolist())):
        if length:
            rows = slice(start, start + length * len(list(sentences)))
            heads = [part[rows].unflatten(0, (-1, length)).transpose(1, 2) for part in (query, key, value)]
            output[rows].unflatten(0, (-1, length)).copy_(scaled_dot_product_attention(*heads).transpose(1, 2))
            start = rows.stop
    return output

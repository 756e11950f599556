"""Writes a BERT or RoBERTa sentence encoder as an int8 ONNX graph.

Activations are scaled a token at a time. ONNX Runtime's own quantiser scales a batch at a time, which is less accurate
and makes a sentence's vector depend on its neighbours in the batch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

from sentbank.index.encoders.bert import Bert

# Seven bits, because without VNNI x86 adds pairs of products in 16 bits, and full-range weights overflow that.
_WEIGHT_LEVELS = 63
_CONTRIB = "com.microsoft"


def int8_graph(bert: Bert, before: list[int], after: list[int]) -> bytes | None:
    """The model's graph, or None if its head has a part that the graph does not cover.

    `before` and `after` are the special tokens around a sentence. The inputs are `ids` (sentences, length) and
    `positions` (length); the output is (sentences, dimensions), of any length.
    """
    network, config = bert.network, bert.network.config
    graph = _Graph(_input_peaks(network, before, after))
    embeddings = network.embeddings
    words = graph.add("Gather", _array(embeddings.word_embeddings.weight).astype(np.float16), "ids")
    state = graph.add(
        "Add", graph.add("Cast", words, to=TensorProto.FLOAT), graph.add("Gather", _array(bert.positions), "positions")
    )
    state = graph.layer_norm(state, embeddings.LayerNorm)
    for layer in network.encoder.layer:
        attention = layer.attention.self
        projected, bias = graph.linear(state, attention.query, attention.key, attention.value, smooth=True)
        heads = graph.add_many("Split", 3, projected, axis=-1)
        mixed = graph.add("MultiHeadAttention", *heads, bias, num_heads=config.num_attention_heads, domain=_CONTRIB)
        state = graph.residual(state, mixed, layer.attention.output)
        wide = graph.add("BiasGelu", *graph.linear(state, layer.intermediate.dense, smooth=True), domain=_CONTRIB)
        state = graph.residual(state, wide, layer.output)
    if bert.pooling == "cls":
        state = graph.add("Gather", state, np.int64(0), axis=1)
    else:
        state = graph.add("ReduceMean" if bert.pooling == "mean" else "ReduceMax", state, axes=[1], keepdims=0)
    for module in bert.head:
        if type(module).__name__ == "Normalize":
            state = graph.add("LpNormalization", state)
            continue
        activation = type(module.activation_function).__name__
        if module.use_residual or activation not in ("Identity", "Tanh", "Sigmoid"):
            return None
        weights = [_array(weight) for weight in module.linear.parameters()]
        state = graph.add(activation, graph.add("Gemm", state, *weights, transB=1))
    return graph.serialize(state)


class _Graph:
    def __init__(self, input_peaks: dict[torch.nn.Module, np.ndarray]) -> None:
        self._input_peaks = input_peaks
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node and return its output's name. Inputs are names or constant arrays."""
        return self.add_many(operator, 1, *inputs, **attributes)[0]

    def add_many(self, operator: str, outputs: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [f"node{len(self._nodes)}.{output}" for output in range(outputs)]
        self._nodes.append(helper.make_node(operator, [self._name(value) for value in inputs], names, **attributes))
        return names

    def linear(self, state: str, *layers: Any, smooth: bool = False) -> tuple[str, np.ndarray]:
        """The product with the layers' joined weights, and their bias, which is left for the next node to add."""
        weights = np.concatenate([_array(layer.weight) for layer in layers]).T
        if smooth:
            # LayerNorm gives a few huge channels, which would take all of int8's range: shift half to the weights.
            balance = np.sqrt((self._input_peaks[layers[0]] + 1e-2) / (np.abs(weights).max(axis=1) + 1e-6))
            weights = weights * balance[:, None]
            state = self.add("Mul", state, 1 / balance)
        weight_steps = np.abs(weights).max(axis=0).clip(min=1e-12) / _WEIGHT_LEVELS
        quantised_weights = np.round(weights / weight_steps).astype(np.int8)
        peak = self.add("ReduceMax", self.add("Abs", state), axes=[-1])
        step, zero = np.float32(1 / 127), np.uint8(128)
        quantised = self.add("QuantizeLinear", self.add("Mul", state, self.add("Reciprocal", peak)), step, zero)
        product = self.add(
            "MatMulIntegerToFloat", quantised, quantised_weights, step, weight_steps, zero, domain=_CONTRIB
        )
        return self.add("Mul", product, peak), np.concatenate([_array(layer.bias) for layer in layers])

    def residual(self, state: str, update: str, block: Any) -> str:
        return self.layer_norm(
            self.add("Add", self.add("Add", *self.linear(update, block.dense)), state), block.LayerNorm
        )

    def layer_norm(self, state: str, layer: Any) -> str:
        return self.add("LayerNormalization", state, _array(layer.weight), _array(layer.bias), epsilon=layer.eps)

    def serialize(self, output: str) -> bytes:
        inputs = [
            helper.make_tensor_value_info("ids", TensorProto.INT64, ["sentences", "length"]),
            helper.make_tensor_value_info("positions", TensorProto.INT64, ["length"]),
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "encoder", inputs, outputs, self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return bytes(helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString())

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self._constants)}"))
        return str(self._constants[-1].name)


def _input_peaks(network: Any, before: list[int], after: list[int]) -> dict[torch.nn.Module, np.ndarray]:
    """Each linear layer's largest input per channel. Random tokens do: the large channels are the model's own."""
    peaks = {}

    def record(layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        peaks[layer] = _array(inputs[0].flatten(0, -2).abs().amax(dim=0))

    words = np.random.default_rng(0).integers(network.config.vocab_size, size=(32, 22))
    _run_with_hook(network, torch.tensor([[*before, *row, *after] for row in words.tolist()]), record)
    return peaks


def _run_with_hook(network: Any, ids: torch.Tensor, hook: Callable[..., None]) -> None:
    linear_layers = [module for module in network.modules() if isinstance(module, torch.nn.Linear)]
    handles = [layer.register_forward_pre_hook(hook) for layer in linear_layers]
    with torch.no_grad():
        network(ids)
    for handle in handles:
        handle.remove()


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().numpy()

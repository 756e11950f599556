"""A trained model as an ONNX graph, checked against the model itself before it is handed over."""

import json
import logging
import warnings
from typing import Any

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record
from sentbank.bank.urls import Location
from sentbank.train.predict import on_this_machine

_INPUTS = ("input_ids", "attention_mask")
_MAX_DIFFERENCE = 1e-3
# The graph is checked on other shapes than it was traced with: one short text, and a padded batch up to the limit.
_TRACED = ["A sentence to trace the graph with.", "Another."]
_CHECKED = [["Yes"], ["What a film!", "Dr. Watson left London in May, 1891.", "你好，世界", "On and on. " * 200]]


class ExportedModel(Record):
    path: str
    labels: list[str]  # In the order of the logits.
    largest_difference: float  # Between the graph's logits and the model's.

    def __str__(self) -> str:
        return f"Wrote {self.path}. Its logits are within {self.largest_difference:.1e} of the model's."


def onnx_graph(model_folder: Location) -> tuple[bytes, list[str], float]:
    """The graph, its labels, and the largest difference that was found between its logits and the model's."""
    with on_this_machine(model_folder) as folder:
        from sentbank.train.models import open_predictor

        model = open_predictor(folder).eval()
    import onnx
    import onnxruntime
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = model.network

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            return self.network(input_ids=input_ids, attention_mask=attention_mask).logits

    def tokens(texts: list[str]) -> tuple[Any, ...]:
        encoded = model.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return tuple(encoded[name] for name in _INPUTS)

    sizes = {0: "texts", 1: "tokens"}
    module = Logits().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter warns of much. The check below is the judge.
        program = torch.onnx.export(
            module, tokens(_TRACED), output_names=["logits"], dynamic_shapes=(sizes, sizes), verbose=False
        )
    assert program
    graph = program.model_proto
    onnx.helper.set_model_props(graph, {"labels": json.dumps(model.classes)})
    content = graph.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for batch in map(tokens, _CHECKED):
        [logits] = session.run(None, {name: tensor.numpy() for name, tensor in zip(_INPUTS, batch, strict=True)})
        differences.append(np.abs(logits - module(*batch).detach().numpy()).max())
    if not (difference := float(np.max(differences))) <= _MAX_DIFFERENCE:
        raise SentbankError(
            f"The ONNX graph's logits differ from the model's by {difference:.1e}, so it was not written. "
            "Use the model through transformers, or train a student of another architecture."
        )
    return content, model.classes, difference

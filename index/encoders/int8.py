"""The CPU path for transformers: an int8 graph, run on batches of equal length so that nothing is padded."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from sentbank.bank.threads import cpu_threads
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.spec import GRAPH_FILE
from sentbank.index.encoders.tokens import Tokens

# Small enough that a batch's activations stay in the core's own cache.
_BATCH_TOKENS = 256


class Int8Encoder(Encoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # The graph is already fused by hand; the optimiser would bring back the slow SkipLayerNormalization.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])

    def _embed(self, prepared: Tokens) -> np.ndarray:
        lengths = prepared.lengths
        vectors = np.empty((len(prepared), self.spec.dimensions), np.float32)

        def run(rows: np.ndarray) -> None:
            positions = np.arange(lengths[rows[0]])
            ids = prepared.ids[prepared.offsets[rows, None] + positions].astype(np.int64)
            vectors[rows] = self._session.run(None, {"ids": ids, "positions": positions})[0][:, : self.spec.dimensions]

        order = np.argsort(-lengths, kind="stable")
        batches = [
            batch
            for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)
            for batch in np.array_split(rows, -(-len(rows) // max(1, _BATCH_TOKENS // lengths[rows[0]])))
        ]
        # A batch to each core beats dividing every small product between cores.
        with ThreadPoolExecutor(cpu_threads()) as pool:
            list(pool.map(run, batches))
        return vectors

"""The CPU path for transformers: an int8 graph, run on batches of equal length so that nothing is padded."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa

from sentbank.index.encoders.base import GRAPH_FILE, TOKENIZER_FILE, Encoder, EncoderSpec, cpu_threads, with_prompt
from sentbank.index.encoders.tokens import BatchTokenizer

# Small enough that a batch's activations stay in the core's own cache.
_BATCH_TOKENS = 256


class Int8Encoder(Encoder):
    def __init__(self, folder: Path) -> None:
        super().__init__(EncoderSpec.read(folder))
        self._tokenize = BatchTokenizer(folder / TOKENIZER_FILE)
        self._before, self._after = self._tokenize.special_tokens()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # The graph is already fused by hand; the optimiser would bring back the slow SkipLayerNormalization.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])

    def _embed(self, texts: pa.LargeStringArray, prompt: str) -> np.ndarray:
        tokens = self._tokenize(with_prompt(texts, prompt))
        specials = len(self._before) + len(self._after)
        lengths = np.diff(tokens.offsets).clip(max=self.spec.max_tokens - specials)
        vectors = np.empty((len(texts), self.spec.dimensions), np.float32)

        def run(rows: np.ndarray) -> None:
            length = lengths[rows[0]]
            ids = np.empty((len(rows), length + specials), np.int64)
            start = len(self._before)
            ids[:, :start] = self._before
            ids[:, start : start + length] = tokens.ids[tokens.offsets[rows, None] + np.arange(length)]
            ids[:, start + length :] = self._after
            vectors[rows] = self._session.run(None, {"ids": ids, "positions": np.arange(ids.shape[1])})[0]

        order = np.argsort(-lengths, kind="stable")
        batches = [
            batch
            for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)
            for batch in np.array_split(rows, -(-len(rows) // max(1, _BATCH_TOKENS // (lengths[rows[0]] + specials))))
        ]
        # A batch to each core beats dividing every small product between cores.
        with ThreadPoolExecutor(cpu_threads()) as pool:
            list(pool.map(run, batches))
        return vectors

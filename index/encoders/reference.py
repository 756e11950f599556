"""Any model, run by sentence-transformers itself: in half precision on CUDA, in float32 elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
from sentence_transformers import SentenceTransformer

from sentbank.index.encoders.base import Encoder, EncoderSpec


def load_model(name: str | Path, device: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return SentenceTransformer(str(name), device=device).float().eval()


class ReferenceEncoder(Encoder):
    def __init__(self, spec: EncoderSpec, model: Any) -> None:
        super().__init__(spec)
        self._on_gpu = model.device.type == "cuda"
        self._model = model.half() if self._on_gpu else model

    def _embed(self, texts: pa.LargeStringArray, prompt: str) -> np.ndarray:
        vectors = self._run(texts, prompt)
        if self._on_gpu and not np.isfinite(vectors).all():
            # Some families (T5) overflow float16's range, which bfloat16 has room for.
            self._model.to(torch.bfloat16)
            vectors = self._run(texts, prompt)
        return vectors

    def _run(self, texts: pa.LargeStringArray, prompt: str) -> np.ndarray:
        vectors = self._model.encode(
            texts.to_pylist(),
            prompt=prompt,
            batch_size=512 if self._on_gpu else 16,
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return np.asarray(vectors.float().cpu().numpy())

"""Any model, run by sentence-transformers itself: in half precision on CUDA, in float32 elsewhere."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.inputs import Prepared, RawTexts


def load_model(name: str | Path, device: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return SentenceTransformer(str(name), device=device).float().eval()


class ReferenceEncoder(Encoder):
    def __init__(self, folder: Path, model: Any) -> None:
        super().__init__(folder)
        self._on_gpu = model.device.type == "cuda"
        self._model = model.half() if self._on_gpu else model

    def _embed(self, prepared: Prepared) -> np.ndarray:
        vectors = self._run(prepared)
        if self._on_gpu and not np.isfinite(vectors).all():
            # Some families (T5) overflow float16's range, which bfloat16 has room for.
            self._model.to(torch.bfloat16)
            vectors = self._run(prepared)
        return vectors

    def _run(self, prepared: Prepared) -> np.ndarray:
        if not isinstance(prepared, RawTexts):
            rows = np.split(prepared.ids, prepared.offsets[1:-1])
            batches = (
                self._model.tokenizer.pad({"input_ids": rows[at : at + 512]}, return_tensors="pt")
                for at in range(0, len(rows), 512)
            )
            with torch.no_grad():
                parts = [self._model(dict(batch.to(self._model.device)))["sentence_embedding"] for batch in batches]
            return np.asarray(torch.cat(parts).float().cpu().numpy())
        vectors = self._model.encode(
            prepared.to_list(),
            prompt=prepared.prompt,
            batch_size=512 if self._on_gpu else 16,
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return np.asarray(vectors.float().cpu().numpy())

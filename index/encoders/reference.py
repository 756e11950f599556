"""Any model, run by sentence-transformers itself."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from torch import Tensor

from sentbank.index.encoders.inputs import Prepared, RawTexts
from sentbank.index.encoders.quiet import quietly
from sentbank.index.encoders.spec import EncoderSpec
from sentbank.index.encoders.tokens import Tokens


def load_model(name: str | Path, device: str) -> Any:
    # Layers that a checkpoint lacks, such as BERT's unused pooler, must come out the same on every machine.
    with quietly(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return SentenceTransformer(str(name), device=device).float().eval()


class ReferenceRunner:
    def __init__(self, model: Any, spec: EncoderSpec, dtype: torch.dtype) -> None:
        self._model = model if dtype == torch.float32 else copy.deepcopy(model).to(dtype)
        self._dimensions = spec.dimensions
        self._batch_size = 512 if model.device.type == "cuda" else 16

    def halve(self) -> bool:
        if self._batch_size == 1:
            return False
        self._batch_size //= 2
        return True

    @torch.no_grad()
    def __call__(self, prepared: Prepared) -> Tensor:
        if isinstance(prepared, RawTexts):
            vectors = self._model.encode(
                prepared.to_list(),
                prompt=prepared.prompt,
                batch_size=self._batch_size,
                convert_to_tensor=True,
                show_progress_bar=False,
            )
        else:
            order = np.argsort(-prepared.lengths, kind="stable")
            batches = np.split(order, range(self._batch_size, len(order), self._batch_size))
            vectors = torch.cat([self._from_tokens(prepared.take(rows)) for rows in batches])[order.argsort()]
        # A copy, because what `encode` makes in inference mode cannot be changed in place.
        return torch.as_tensor(vectors[:, : self._dimensions]).to(torch.float32, copy=True)

    def _from_tokens(self, batch: Tokens) -> Tensor:
        """Stands in for a fast path that has failed, whose texts arrive already tokenised."""
        is_token = np.arange(batch.lengths.max()) < batch.lengths[:, None]
        ids = np.full(is_token.shape, self._model.tokenizer.pad_token_id)
        ids[is_token] = batch.ids
        arrays = {"input_ids": ids, "attention_mask": is_token.astype(np.int64)}
        features = {name: torch.from_numpy(array).to(self._model.device) for name, array in arrays.items()}
        return torch.as_tensor(self._model(features)["sentence_embedding"])

"""Scoring a query's neighbours again, with a model that is better and slower than the index."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Store
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.load import bank_encoder
from sentbank.index.encoders.quiet import quietly
from sentbank.index.generation import Space

OWN_MODEL = "model"
_BATCH = 1024

# (queries, each pair's position in them, each pair's sentence) -> each pair's score.
Reranker = Callable[[pa.Array, np.ndarray, pa.Array], np.ndarray]


def open_reranker(store: Store, space: Space, name: str) -> Reranker:
    if name != OWN_MODEL:
        return partial(_by_cross_encoder, _load_cross_encoder(name))
    if not space.model:
        raise SentbankError(f"The bank at {store.url} was indexed from vectors, so it has no model to re-rank with.")
    return partial(_by_cosine, bank_encoder(store, space.model, gpu=True))


def _by_cosine(model: Encoder, queries: pa.Array, owners: np.ndarray, texts: pa.Array) -> np.ndarray:
    return cosines(model, model.encode(queries, as_query=True), owners, texts)


def cosines(encoder: Encoder, vectors: np.ndarray, owners: np.ndarray, texts: pa.Array) -> np.ndarray:
    """Each text's cosine with `vectors[owner]`. A text that several queries found is encoded once."""
    coded = pc.dictionary_encode(texts)
    numbers = coded.indices.to_numpy()
    order = np.argsort(numbers, kind="stable")
    ordered, scores, start = numbers[order], np.empty(len(texts), np.float32), 0
    for encoded in encoder.encode_batches(coded.dictionary, "Encoding neighbours", is_corpus=False):
        pairs = order[slice(*np.searchsorted(ordered, [start, start + len(encoded)]))]
        for batch in (pairs[at : at + _BATCH] for at in range(0, len(pairs), _BATCH)):
            scores[batch] = np.einsum("nd,nd->n", encoded[numbers[batch] - start], vectors[owners[batch]])
        start += len(encoded)
    return scores.clip(-1, 1)


def _by_cross_encoder(model: Any, queries: pa.Array, owners: np.ndarray, texts: pa.Array) -> np.ndarray:
    import torch

    asked, scores = queries.to_pylist(), np.empty(len(texts), np.float32)
    with progress_bar("Re-ranking", len(texts), "pairs") as bar:
        for start in range(0, len(texts), _BATCH):
            batch = slice(start, start + _BATCH)
            pairs = [(asked[owner], text) for owner, text in zip(owners[batch], texts[batch].to_pylist(), strict=True)]
            scores[batch] = model.predict(pairs, activation_fn=torch.nn.Sigmoid(), show_progress_bar=False)
            bar.update(len(pairs))
    return scores


@lru_cache(maxsize=1)
@quietly()
def _load_cross_encoder(name: str) -> Any:
    import transformers
    from safetensors import SafetensorError
    from sentence_transformers import CrossEncoder

    source = str(folder) if (folder := Path(name).expanduser()).is_dir() else name
    advice = f"Give `{OWN_MODEL}`, or a cross-encoder such as cross-encoder/ms-marco-MiniLM-L6-v2."
    try:
        config = transformers.AutoConfig.from_pretrained(source)
        # Any other model would be given a head of random weights, without complaint.
        if config.num_labels != 1 or not any(
            kind.endswith("SequenceClassification") for kind in config.architectures or ()
        ):
            raise SentbankError(f"--rerank {name} is not a cross-encoder with one score. {advice}")
        return CrossEncoder(source)
    except (OSError, ValueError, SafetensorError) as error:
        raise SentbankError(f"Cannot load --rerank {name}: {first_line(error)}. {advice}") from error

"""Distilling a model into a static table.

The table starts as the model's vector for each token, centred and weighted by rarity. Ridge regression then moves it
towards the model's vectors for real sentences, so that it shares the model's space.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from sentbank.bank.errors import SentbankError
from sentbank.index.encoders.inputs import Texts, text_array
from sentbank.index.encoders.load import cached_encoder, load_encoder
from sentbank.index.encoders.spec import TABLE_FILE, TOKENIZER_FILE, EncoderSpec
from sentbank.index.encoders.static import token_counts
from sentbank.index.encoders.tokens import BatchTokenizer

# A token this frequent starts with half the weight of a rare one.
_HALF_WEIGHT_FREQUENCY = 3e-4
_RIDGE = 0.1
_ROUNDS = 2
_SOLVER_STEPS = 6
_TINY = 1e-30


def sentences_to_fit(bank_sentences: int) -> int:
    """Enough to pay for themselves: each costs as much as encoding a hundred with the table."""
    return min(bank_sentences, int(np.clip(bank_sentences // 16, 4096, 65_536)))


def vocabulary(model: Path) -> pa.LargeStringArray:
    """Each token of an encoder folder's tokenizer, as text."""
    if not (model / TOKENIZER_FILE).exists():
        raise SentbankError(
            "This model has no Hugging Face tokenizer to build a static table on. Use it without `static:`."
        )
    tokenizer = BatchTokenizer(model / TOKENIZER_FILE).tokenizer
    tokens = tokenizer.decode_batch([[token] for token in range(max(tokenizer.get_vocab().values()) + 1)], False)
    return text_array([token.removeprefix("##").strip() for token in tokens])


def write_static(model: Path, folder: Path, texts: Texts, vectors: np.ndarray) -> None:
    """Fill `folder` with a static encoder. `vectors` are the model's for its vocabulary, followed by `texts`."""
    token_vectors, sentence_vectors = np.split(vectors, [len(vectors) - len(texts)])
    counts = token_counts(BatchTokenizer(model / TOKENIZER_FILE)(text_array(texts)), len(token_vectors) + 1)
    counts.sum_duplicates()
    table = start = _starting_table(token_vectors, sentence_vectors, counts.sum(axis=0)[:-1])
    for _ in range(_ROUNDS if len(texts) else 0):
        table = table + _ridge_correction(counts, sentence_vectors, table, start)
    np.save(folder / TABLE_FILE, table.astype(np.float16))
    shutil.copyfile(model / TOKENIZER_FILE, folder / TOKENIZER_FILE)
    EncoderSpec(kind="static", dimensions=table.shape[1]).write(folder)


def static_without_corpus(model: Path) -> Path:
    """A static encoder from the vocabulary alone, so that the vectors of different files can be compared."""

    def write(folder: Path) -> None:
        batches = load_encoder(model, True).encode_batches(vocabulary(model), "Distilling")
        write_static(model, folder, [], np.concatenate(list(batches)))

    return cached_encoder(f"{model.name}-static", write)


def _starting_table(token_vectors: np.ndarray, sentence_vectors: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
    # Vocabularies are roughly in order of frequency, so Zipf's law stands in where the text says little.
    zipf = 1 / np.arange(2, len(token_vectors) + 2)
    occurrences = occurrences + 1000 * zipf / zipf.sum()
    weights = _HALF_WEIGHT_FREQUENCY / (_HALF_WEIGHT_FREQUENCY + occurrences / occurrences.sum())
    centre = token_vectors.mean(axis=0)
    shared = sentence_vectors.mean(axis=0) if len(sentence_vectors) else 0.01 * centre
    return np.vstack([(token_vectors - centre) * weights[:, None], shared]).astype(np.float32)


def _ridge_correction(
    counts: sparse.csr_array, targets: np.ndarray, table: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """What to add to `table` so that sentences point along `targets`, without straying far from `start`."""
    # Only directions matter, so each sentence is scaled to unit length under the current table.
    vectors = counts @ table
    scales = 1 / (np.linalg.norm(vectors, axis=1) + _TINY)
    vectors *= scales[:, None]
    design = sparse.diags_array(scales) @ counts
    transposed = design.T.tocsr()
    cosine = max(0.1, float(np.vdot(vectors, targets)) / len(targets))

    # Conjugate gradients on all dimensions at once, preconditioned by the diagonal.
    residual = transposed @ (targets / cosine - vectors) - _RIDGE * (table - start)
    inverse_diagonal = (1 / ((design * design).sum(axis=0) + _RIDGE))[:, None]
    correction, direction, energy = np.zeros_like(table), np.zeros_like(table), np.float32(1)
    for _ in range(_SOLVER_STEPS):
        descent = residual * inverse_diagonal
        previous, energy = energy, np.einsum("vd,vd->d", residual, descent)
        direction = descent + energy / (previous + _TINY) * direction
        change = transposed @ (design @ direction) + _RIDGE * direction
        step = energy / (np.einsum("vd,vd->d", direction, change) + _TINY)
        correction += step * direction
        residual -= step * change
    return correction

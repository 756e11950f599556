"""Distilling a model into a static table.

The table starts as the model's vector for each token, centred and weighted by rarity. Two regressions then move it
towards the model's vectors for real sentences. The first finds one linear map for all tokens, so a small sample also
improves those that it lacks; the second corrects each token that it has.
"""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors import safe_open
from scipy import sparse
from tokenizers import Tokenizer

from sentbank.bank.cache import cache_folder
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import atomic_file
from sentbank.index.encoders.inputs import MAX_CHARACTERS, Texts, shortened, text_array
from sentbank.index.encoders.load import cached_encoder, folder_revision, load_encoder
from sentbank.index.encoders.spec import MODEL_FOLDER, TABLE_FILE, TOKENIZER_FILE, EncoderSpec
from sentbank.index.encoders.static import rarity_weights, token_counts, zipf_frequencies
from sentbank.index.encoders.tokens import BatchTokenizer

# These were chosen on STS-B's dev split.
_MAP_RIDGE = 3
_TOKEN_RIDGE = 0.4
_SOLVER_STEPS = 6
_TINY = 1e-30
_INPUT_EMBEDDINGS = re.compile(r"(word_embeddings|tok_embeddings|embed_tokens|shared|wte)\.weight$")


def sentences_to_fit(bank_sentences: int) -> int:
    """Each costs as much as a thousand through the table, and doubling them gains less and less."""
    return min(bank_sentences, int(np.clip(12 * math.isqrt(bank_sentences), 4096, 131_072)))


def require_distillable(model: Path) -> None:
    if not (model / TOKENIZER_FILE).exists():
        raise SentbankError(
            "This model has no Hugging Face tokenizer to build a static table on. Use it without `static:`."
        )


def vocabulary(model: Path) -> pa.LargeStringArray:
    """What must go through the model besides a bank's sentences: its tokens, unless this machine has their vectors."""
    return text_array([] if _token_cache(model).exists() else _token_texts(model))


def vocabulary_size(model: Path) -> int:
    return len(_token_texts(model))


def write_static(model: Path, folder: Path, texts: Texts, vectors: np.ndarray) -> None:
    """Fill `folder` with a static encoder. `vectors` are the model's for `vocabulary`, followed by `texts`."""
    given, targets = np.split(vectors, [len(vectors) - len(texts)])
    token_vectors, spec = _token_vectors(model, given), EncoderSpec.read(model)
    tokenize = BatchTokenizer(model / TOKENIZER_FILE)
    tokens = tokenize(shortened(text_array(texts), MAX_CHARACTERS))
    counts = token_counts(tokens.truncated(spec.max_tokens) if spec.max_tokens else tokens, len(token_vectors) + 1)
    counts.sum_duplicates()
    occurrences = counts.sum(axis=0)[:-1] + 1000 * _likely_frequencies(_token_texts(model))
    weights = rarity_weights(occurrences / (counts.sum() - len(texts) + 1000)).astype(np.float32)
    centre = token_vectors.mean(axis=0)
    shared = targets.mean(axis=0) if len(texts) else 0.01 * centre
    table = np.vstack([(token_vectors - centre) * weights[:, None], shared])
    if len(texts):
        inputs = _input_embeddings(model, len(weights)) * np.linalg.norm(token_vectors - centre, axis=1).mean()
        features = [
            table[:-1],
            table[:-1] * _continues_word(tokenize.tokenizer, len(weights))[:, None],
            inputs * weights[:, None],
        ]
        table += _map_correction(*_regression(counts, targets, table), features)
        table += _token_correction(*_regression(counts, targets, table))
        # A little that all sentences share only blurs them. Where it is most of a vector, it sets the scale of scores.
        table[-1] *= np.linalg.norm(shared)
    np.save(folder / TABLE_FILE, table.astype(np.float16))
    shutil.copyfile(model / TOKENIZER_FILE, folder / TOKENIZER_FILE)
    EncoderSpec(kind="static", dimensions=table.shape[1]).write(folder)


def static_without_corpus(model: Path) -> Path:
    """A static encoder from the vocabulary alone, so that the vectors of different files can be compared."""
    require_distillable(model)
    return cached_encoder(f"{model.name}-static", lambda folder: write_static(model, folder, [], np.empty((0, 0))))


def _token_cache(model: Path) -> Path:
    return cache_folder("token-vectors") / f"{folder_revision(model)}.npy"


def _token_texts(model: Path) -> list[str]:
    tokenizer = BatchTokenizer(model / TOKENIZER_FILE).tokenizer
    tokens = tokenizer.decode_batch([[token] for token in range(max(tokenizer.get_vocab().values()) + 1)], False)
    return [token.removeprefix("##").strip() for token in tokens]


def _likely_frequencies(tokens: list[str]) -> np.ndarray:
    """Zipf's law, allowing that BERT's vocabularies list reserved tokens and the alphabet before the commonest word."""
    is_word = np.array([len(token) > 1 and not token.startswith("[") for token in tokens])
    is_common = is_word | np.array([token.isascii() for token in tokens])
    return zipf_frequencies(len(tokens))[np.where(is_common, is_word.cumsum() - is_word, np.arange(len(tokens)))]


def _continues_word(tokenizer: Tokenizer, tokens: int) -> np.ndarray:
    """Such a piece means something else within a word than it did alone. Each family marks one kind or the other."""
    names = [tokenizer.id_to_token(token) or "" for token in range(tokens)]
    starts = np.array([name.startswith(("▁", "Ġ")) for name in names])
    return ~starts if starts.mean() > 0.1 else np.array([name.startswith("##") for name in names])


def _input_embeddings(model: Path, tokens: int) -> np.ndarray:
    """The directions of the model's own first layer, which keep what a token's vector alone has lost."""
    for weights_file in sorted((model / MODEL_FOLDER).glob("*.safetensors")):
        with safe_open(weights_file, "numpy") as file:
            for name in filter(_INPUT_EMBEDDINGS.search, file.keys()):
                if len(rows := file.get_tensor(name)[:tokens]) == tokens:
                    rows = rows - rows.mean(axis=0)
                    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + _TINY))
    return np.empty((tokens, 0), np.float32)


def _token_vectors(model: Path, given: np.ndarray) -> np.ndarray:
    """The model's vector for each token: as given, or as this machine last had them, or else made here."""
    cache = _token_cache(model)
    if len(given) or not cache.exists():
        if not len(given):
            given = np.concatenate(list(load_encoder(model, True).encode_batches(_token_texts(model), "Distilling")))
        with atomic_file(cache) as file:
            np.save(file, given.astype(np.float16))
    return np.asarray(np.load(cache), np.float32)


def _regression(
    counts: sparse.csr_array, targets: np.ndarray, table: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """A design and errors, such that sentences point along `targets` if `design @ correction` equals the errors."""
    # Only directions matter, so each sentence is scaled to unit length under the current table.
    vectors = counts @ table
    scales = 1 / (np.linalg.norm(vectors, axis=1) + _TINY)
    vectors *= scales[:, None]
    cosine = max(0.1, float(np.vdot(vectors, targets)) / len(targets))
    return sparse.diags_array(scales) @ counts, targets / cosine - vectors


def _map_correction(design: sparse.csr_array, errors: np.ndarray, features: list[np.ndarray]) -> np.ndarray:
    """The best correction that is one linear function of every token's features, and anything for the last row."""
    by_token = design[:, :-1]
    sums = np.hstack([*(by_token @ block for block in features), design[:, -1:].toarray()])
    solution = np.linalg.solve(sums.T @ sums + _MAP_RIDGE * np.eye(sums.shape[1]), sums.T @ errors).astype(np.float32)
    *maps, last_row = np.split(solution, np.cumsum([block.shape[1] for block in features]))
    return np.vstack([sum(map(np.matmul, features, maps)), last_row])


def _token_correction(design: sparse.csr_array, errors: np.ndarray) -> np.ndarray:
    """Ridge regression by conjugate gradients, on all dimensions at once and preconditioned by the diagonal."""
    transposed = design.T.tocsr()
    residual = transposed @ errors
    inverse_diagonal = (1 / ((design * design).sum(axis=0) + _TOKEN_RIDGE))[:, None]
    correction, direction, energy = np.zeros_like(residual), np.zeros_like(residual), np.float32(1)
    for _ in range(_SOLVER_STEPS):
        descent = residual * inverse_diagonal
        previous, energy = energy, np.einsum("vd,vd->d", residual, descent)
        direction = descent + energy / (previous + _TINY) * direction
        change = transposed @ (design @ direction) + _TOKEN_RIDGE * direction
        step = energy / (np.einsum("vd,vd->d", direction, change) + _TINY)
        correction += step * direction
        residual -= step * change
    return correction

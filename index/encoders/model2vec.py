"""Reads a Model2Vec model, or a sentence-transformers model that is only a StaticEmbedding, as a static encoder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from sentbank.bank.errors import SentbankError
from sentbank.index.encoders.static import write_ready_table
from sentbank.index.encoders.tokens import BatchTokenizer

_DEFAULT_MAX_TOKENS = 512


def convert_table(name: str, fetch: Callable[[str], Path | None], folder: Path) -> bool:
    """Returns False, having written nothing, if the model is of another kind. `fetch` gives its files by path."""

    def read(file: str, default: Any) -> Any:
        return json.loads(found.read_bytes()) if (found := fetch(file)) else default

    try:
        modules = read("modules.json", [])
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        if kinds not in ([], ["StaticEmbedding"], ["StaticEmbedding", "Normalize"]):
            return False
        inside = Path(modules[0]["path"] if modules else "")
        weights_file, tokenizer_file = (
            fetch((inside / file).as_posix()) for file in ("model.safetensors", "tokenizer.json")
        )
        prompts = read("config_sentence_transformers.json", {}).get("prompts") or {}
        if not weights_file or not tokenizer_file or any(prompts.values()):
            return False
        with safe_open(weights_file, "numpy") as file:
            keys = {"embeddings", "embedding.weight", "mapping", "weights"}.intersection(file.keys())
            arrays = {key: file.get_tensor(key) for key in keys}
        if "embeddings" in arrays:
            rows = arrays["embeddings"][arrays.get("mapping", slice(None))].astype(np.float32)
            rows *= arrays.get("weights", np.ones(1))[:, None]
            max_tokens = read("config.json", {}).get("max_length", _DEFAULT_MAX_TOKENS)
        elif modules:
            rows = arrays["embedding.weight"].astype(np.float32)
            max_tokens = (json.loads(tokenizer_file.read_bytes()).get("truncation") or {}).get("max_length")
        else:
            return False
        tokenize = BatchTokenizer(tokenizer_file)
        if rows.ndim != 2 or len(rows) <= max(tokenize.tokenizer.get_vocab().values()):
            raise ValueError(f"its table has the shape {rows.shape}, but there must be a row for each token")
    except (ValueError, LookupError, TypeError, SafetensorError) as error:
        raise SentbankError(f"Cannot read the encoder {name} ({error}). Fetch or save it again.") from error
    if "embeddings" in arrays and (unknown := tokenize.unknown_id) is not None:
        rows[unknown] = 0  # Model2Vec leaves unknown tokens out, and sentence-transformers does not.
    write_ready_table(name, folder, tokenize.tokenizer, rows, max_tokens or 0)
    return True

"""Writes a sentence-transformers model as an encoder folder, with an int8 graph if one proves faithful."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.index.encoders.int8 import Int8Encoder
from sentbank.index.encoders.int8_graph import int8_graph
from sentbank.index.encoders.reference import load_model
from sentbank.index.encoders.spec import GRAPH_FILE, MODEL_FOLDER, TOKENIZER_FILE, EncoderSpec
from sentbank.index.encoders.tokens import BatchTokenizer

_LEAST_MEAN_COSINE = 0.99
_CHECK_SENTENCES = [
    "The ferry was cancelled, so we spent another night on the island.",
    "what year did the first tram line open",
    "Shares fell 4.2% after the company cut its forecast for the third quarter.",
    "Honestly?! Worst. Headphones. EVER :(",
    "Fold the egg whites into the batter and bake until the top springs back.",
    "The enzyme binds its substrate only when the surrounding solution is slightly acidic.",
    "Thanks!",
    "A patient, funny film about two brothers who have nothing left to say to each other.",
    "Le marché ouvre à sept heures, même quand il pleut.",
    "今天的天气很好,我们去公园散步。",
    "See https://example.com/docs?page=2 or write to the help desk.",
    "When the committee finally met, it could not agree on the minutes of its last meeting, and so " * 6,
]


def convert_model(source: str, folder: Path) -> None:
    try:
        model = load_model(source, "cpu")
    except (OSError, ValueError, KeyError) as error:
        raise SentbankError(
            f"sentence-transformers cannot load the encoder {source}: {str(error).splitlines()[0]}"
        ) from error
    model.save(str(folder / MODEL_FOLDER), create_model_card=False)
    spec = EncoderSpec(
        kind="transformer",
        dimensions=model.encode(["a"], show_progress_bar=False).shape[1],
        query_prompt=_prompt(model, "query"),
        document_prompt=_prompt(model, "document", "passage", "corpus"),
    )
    tokenizer = getattr(model[0], "tokenizer", None)
    if isinstance(tokenizer := getattr(tokenizer, "backend_tokenizer", tokenizer), Tokenizer):
        tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
        if _add_int8_graph(model, spec, folder):
            return
    spec.write(folder)


def _prompt(model: Any, *names: str) -> str:
    """sentence-transformers always defines `query` and `document`, so an empty prompt counts as absent."""
    return next(filter(None, map(model.prompts.get, (*names, model.default_prompt_name))), "")


def _add_int8_graph(model: Any, spec: EncoderSpec, folder: Path) -> bool:
    graph = int8_graph(model, *BatchTokenizer(folder / TOKENIZER_FILE).special_tokens())
    if graph is None or model.truncate_dim:
        return False
    (folder / GRAPH_FILE).write_bytes(graph)
    spec.model_copy(update={"kind": "int8", "max_tokens": model.max_seq_length}).write(folder)
    expected = model.encode(_CHECK_SENTENCES, prompt=spec.document_prompt, normalize_embeddings=True)
    cosine = (Int8Encoder(folder).encode(_CHECK_SENTENCES) * expected).sum(axis=1).mean()
    if cosine >= _LEAST_MEAN_COSINE:
        return True
    notice(f"In int8 this model keeps a cosine of only {cosine:.3f} to its own vectors, so it will run in float32.")
    (folder / GRAPH_FILE).unlink()
    return False

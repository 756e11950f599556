"""Writes a sentence-transformers model as an encoder folder, with whichever fast paths prove faithful."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.progress import notice
from sentbank.index.encoders.bert import Bert
from sentbank.index.encoders.check import CHECK_TEXTS, reference_vectors
from sentbank.index.encoders.inputs import Preparer
from sentbank.index.encoders.int8 import Int8Encoder
from sentbank.index.encoders.int8_graph import int8_graph
from sentbank.index.encoders.quiet import quietly
from sentbank.index.encoders.reference import load_model
from sentbank.index.encoders.spec import GRAPH_FILE, MODEL_FOLDER, TOKENIZER_FILE, EncoderSpec
from sentbank.index.encoders.tokens import BatchTokenizer, Tokens

_LEAST_MEAN_COSINE = 0.99


@quietly()
def convert_model(source: str, folder: Path, prompts: tuple[str, str]) -> None:
    """`prompts`, for queries and for documents, apply if the model defines none."""
    try:
        model = load_model(source, "cpu")
    except (OSError, ValueError, KeyError) as error:
        raise SentbankError(f"sentence-transformers cannot load the encoder {source}: {first_line(error)}") from error
    bert = Bert.of(model)
    if bert:  # A RoBERTa whose tokenizer states no limit would otherwise be given two more tokens than it has places.
        model.max_seq_length = min(model.max_seq_length, len(bert.positions))
    model.save(str(folder / MODEL_FOLDER), create_model_card=False)
    own_prompts = _prompt(model, "query"), _prompt(model, "document", "passage", "corpus")
    query_prompt, document_prompt = own_prompts if any(own_prompts) else prompts
    tokenizer = getattr(model[0], "tokenizer", None)
    keeps_start = getattr(tokenizer, "truncation_side", None) == "right"
    spec = EncoderSpec(
        kind="transformer",
        dimensions=model.encode(["a"], show_progress_bar=False).shape[1],
        max_tokens=min(model.max_seq_length, 1 << 20) if keeps_start else 0,
        query_prompt=query_prompt,
        document_prompt=document_prompt,
    )
    if isinstance(tokenizer := getattr(tokenizer, "backend_tokenizer", tokenizer), Tokenizer):
        tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
        if bert and keeps_start and _tokenises_alike(model, spec, folder):
            has_graph = _add_int8_graph(model, bert, spec, folder)
            spec = spec.model_copy(update={"kind": "int8" if has_graph else "packed"})
    spec.write(folder)


def _prompt(model: Any, *names: str) -> str:
    """sentence-transformers always defines `query` and `document`, so an empty prompt counts as absent."""
    return next(filter(None, map(model.prompts.get, (*names, model.default_prompt_name))), "")


def _tokenises_alike(model: Any, spec: EncoderSpec, folder: Path) -> bool:
    spec.model_copy(update={"kind": "packed"}).write(folder)
    tokens, expected = Preparer(folder)(CHECK_TEXTS), model.preprocess(CHECK_TEXTS, prompt=spec.document_prompt)
    expected_ids = expected["input_ids"][expected["attention_mask"].bool()].tolist()
    return isinstance(tokens, Tokens) and tokens.ids.tolist() == expected_ids


def _add_int8_graph(model: Any, bert: Bert, spec: EncoderSpec, folder: Path) -> bool:
    graph = int8_graph(bert, *BatchTokenizer(folder / TOKENIZER_FILE).special_tokens())
    if graph is None:
        return False
    (folder / GRAPH_FILE).write_bytes(graph)
    vectors = Int8Encoder(folder).encode(CHECK_TEXTS)
    cosine = (vectors * reference_vectors(model, spec.document_prompt)).sum(axis=1).mean()
    if cosine >= _LEAST_MEAN_COSINE:
        return True
    notice(
        f"In int8 this model keeps a cosine of only {cosine:.3f} to its own vectors, so CPUs will run it in float32."
    )
    (folder / GRAPH_FILE).unlink()
    return False

"""What every encoder has in common: the folder that describes it and the way it is called."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Record

SPEC_FILE = "encoder.json"
TOKENIZER_FILE = "tokenizer.json"
TABLE_FILE = "table.npy"
GRAPH_FILE = "int8.onnx"
MODEL_FOLDER = "model"

Texts: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray


class EncoderSpec(Record):
    # `int8` is a transformer that also has a checked int8 graph for CPUs.
    kind: Literal["static", "int8", "transformer"]
    dimensions: int
    max_tokens: int = 0  # Where the int8 graph cuts a sentence, special tokens included.
    query_prompt: str = ""
    document_prompt: str = ""

    @classmethod
    def read(cls, folder: Path) -> "EncoderSpec":
        return cls.model_validate_json((folder / SPEC_FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / SPEC_FILE).write_text(self.model_dump_json())


class Encoder(ABC):
    """A sentence's vector does not depend on the other sentences in the call."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec = spec

    def encode(self, texts: Texts, *, as_query: bool = False) -> np.ndarray:
        """Unit float32 vectors, (sentences, dimensions)."""
        array = text_array(texts)
        if len(array) == 0:
            return np.empty((0, self.spec.dimensions), np.float32)
        vectors = self._embed(array, self.spec.query_prompt if as_query else self.spec.document_prompt)
        norms = np.sqrt(np.einsum("nd,nd->n", vectors, vectors))
        if not (usable := np.isfinite(norms) & (norms > 0)).all():
            raise SentbankError(
                f"The encoder gave a zero or NaN vector for {array[int(usable.argmin())].as_py()[:80]!r}. "
                "Choose another with --encoder."
            )
        vectors /= norms[:, None]
        return vectors

    def encode_batches(self, texts: Texts, title: str, *, as_query: bool = False) -> Iterator[np.ndarray]:
        """Like `encode`, in pieces of bounded size and with a progress bar."""
        size = 32_768 if self.spec.kind == "static" else 1024 * cpu_threads()
        with progress_bar(title, len(texts), "sentences") as bar:
            for start in range(0, len(texts), size):
                vectors = self.encode(texts[start : start + size], as_query=as_query)
                bar.update(len(vectors))
                yield vectors

    @abstractmethod
    def _embed(self, texts: pa.LargeStringArray, prompt: str) -> np.ndarray:
        """Float32 vectors of any length."""


def text_array(texts: Texts) -> pa.LargeStringArray:
    if isinstance(texts, pa.ChunkedArray):
        return texts.cast(pa.large_string()).combine_chunks()
    if isinstance(texts, pa.Array):
        return texts.cast(pa.large_string())
    return pa.array(texts, pa.large_string())


def with_prompt(texts: pa.LargeStringArray, prompt: str) -> pa.LargeStringArray:
    return pc.utf8_replace_slice(texts, 0, 0, prompt) if prompt else texts


def cpu_threads() -> int:
    """The threads that this process may use. Ray sets OMP_NUM_THREADS to an actor's CPUs."""
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or pa.cpu_count())

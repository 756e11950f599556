"""The files of an encoder folder, and the record that describes it."""

from pathlib import Path
from typing import Literal

from sentbank.bank.store import Record

SPEC_FILE = "encoder.json"
TOKENIZER_FILE = "tokenizer.json"
TABLE_FILE = "table.npy"
GRAPH_FILE = "int8.onnx"
MODEL_FOLDER = "model"


class EncoderSpec(Record):
    # `packed` is a transformer of the BERT family; `int8` is one that also has a checked int8 graph for CPUs.
    kind: Literal["static", "int8", "packed", "transformer"]
    dimensions: int
    max_tokens: int = 0  # Where the model cuts a sentence, special tokens included; 0 if it does not.
    query_prompt: str = ""
    document_prompt: str = ""

    @classmethod
    def read(cls, folder: Path) -> "EncoderSpec":
        return cls.model_validate_json((folder / SPEC_FILE).read_bytes())

    def write(self, folder: Path) -> None:
        (folder / SPEC_FILE).write_text(self.model_dump_json())

"""Hugging Face encoders as the loops see them: texts become `Tokens`, and a module turns those into logits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from sentbank.bank.errors import SentbankError
from sentbank.train.loop import infer
from sentbank.train.pretrained import Pretrained, quietly
from sentbank.train.team import Team


class Tokens:
    """Tokenised texts, padded on the right a batch at a time."""

    def __init__(self, ids: Sequence[Sequence[int]], pad_id: int) -> None:
        self._ids = [np.asarray(row, np.int32) for row in ids]
        self._pad_id = pad_id
        self.lengths = np.array([len(row) for row in ids])

    def batch(self, rows: np.ndarray) -> dict[str, Tensor]:
        lengths = self.lengths[rows]
        present = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(present.shape, self._pad_id, np.int64)
        ids[present] = np.concatenate([self._ids[row] for row in rows])
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(present).long()}


class TextModel(nn.Module):
    """A network with its tokenizer. Subclasses map a batch of `Tokens` to logits, (examples, classes)."""

    def __init__(self, network: Any, tokenizer: Any, max_tokens: int | None) -> None:
        super().__init__()
        self.network = network
        self.tokenizer = tokenizer
        # RoBERTa's table of positions has two rows that no token may use.
        positions = getattr(network.config, "max_position_embeddings", 514) - 2
        tokenizer.model_max_length = min(tokenizer.model_max_length, positions, max_tokens or positions)
        # The word table is up to half of the weights, and a task meets too little of it to improve it.
        network.get_input_embeddings().requires_grad_(False)

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        return Tokens(self.tokenizer(list(texts), truncation=True).input_ids, self.tokenizer.pad_token_id)

    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        return infer(self, self.tokenize(list(rows)), team, description)[[rows[text] for text in texts]]


class Classifier(TextModel):
    """An ordinary Hugging Face sequence classifier: the baseline and the student."""

    @classmethod
    def start(cls, source: Pretrained, classes: Sequence[str], max_tokens: int, seed: int) -> "Classifier":
        """The pretrained encoder under a new head."""
        torch.manual_seed(seed)
        network = source.load(
            AutoModelForSequenceClassification,
            dtype=torch.float32,
            id2label=dict(enumerate(classes)),
            label2id={name: position for position, name in enumerate(classes)},
            problem_type="single_label_classification",
            ignore_mismatched_sizes=True,
        )
        return cls(network, source.load(AutoTokenizer), max_tokens)

    @classmethod
    def open(cls, folder: Path) -> "Classifier":
        source = Pretrained(name=str(folder))
        network, found = source.load(AutoModelForSequenceClassification, dtype=torch.float32, output_loading_info=True)
        if found["missing_keys"]:
            raise SentbankError(f"{folder} is not a trained classifier. Give the model/ folder of a training run.")
        return cls(network, source.load(AutoTokenizer), None)

    @property
    def classes(self) -> list[str]:
        names = self.network.config.id2label
        return [names[position] for position in range(len(names))]

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits

    def save(self, folder: Path) -> None:
        with quietly():
            self.network.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

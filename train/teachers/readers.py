"""Models that teach without being trained further. Each turns texts into rows of numbers.

A row starts with states for linear probes to read, in blocks of `widths`. Any further columns are logits of the task's
classes, which the model gives from their names or from its own training.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForMaskedLM, AutoModelForSequenceClassification, AutoTokenizer

from sentbank.index.encoders.prepare import usual_prompts
from sentbank.train.loop import infer
from sentbank.train.models import Predictor, TextModel, fill_blanks
from sentbank.train.pretrained import Pretrained
from sentbank.train.teachers.names import entailment_output
from sentbank.train.team import Team
from sentbank.train.tokens import Tokens


class Reader(TextModel):
    widths: list[int]


class Cloze(Reader):
    """Reads "TEXT It was ___." A masked language model has learnt to put its verdict on a text at the blank."""

    def __init__(self, source: Pretrained, classes: Sequence[str], max_tokens: int) -> None:
        network, found = source.load(AutoModelForMaskedLM, dtype=torch.float32, output_loading_info=True)
        super().__init__(network, tokenizer := source.load(AutoTokenizer), max_tokens)
        self._prompt = tokenizer(f" It was {tokenizer.mask_token}.", add_special_tokens=False).input_ids
        # Counted from the end, past the closing token: the text itself may contain the mask token.
        self._blank_from_end = len(self._prompt) - self._prompt.index(tokenizer.mask_token_id) + 1
        depth = network.config.num_hidden_layers
        self._layers = sorted({*_probed_layers(network), max(1, depth - 1)})
        self.widths = [network.config.hidden_size] * 2 * len(self._layers)
        names = [] if found["missing_keys"] else _in_words(classes)
        self._names = [tokenizer(f" {name}", add_special_tokens=False).input_ids for name in names]

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        room = self.tokenizer.model_max_length - len(self._prompt)
        ids = self.tokenizer(list(texts), truncation=True, max_length=room).input_ids
        ids = [[*row[:-1], *self._prompt, row[-1]] for row in ids]
        return Tokens(ids, self.tokenizer.pad_token_id, [[len(row) - self._blank_from_end] for row in ids])

    def forward(self, input_ids: Tensor, attention_mask: Tensor, at: Tensor) -> Tensor:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "output_hidden_states": True}
        output = fill_blanks(self.network, at, **inputs) if self._names else self.network.base_model(**inputs)
        layers = [output.hidden_states[layer].float() for layer in self._layers]
        blanks = [states.flatten(0, 1)[at] for states in layers]
        named = [output.logits[:, :, tokens].float().mean(dim=2) for tokens in self._names]
        return torch.cat([*blanks, *(_mean(states, attention_mask) for states in layers), *named], dim=1)


class Embedder(Reader):
    """Reads a sentence's mean state, and how near that is to the name of each class."""

    def __init__(self, source: Pretrained, classes: Sequence[str], max_tokens: int, team: Team) -> None:
        super().__init__(source.load(AutoModel, dtype=torch.float32), source.load(AutoTokenizer), max_tokens)
        self._prompt, _ = usual_prompts(source.name)
        self._layers = _probed_layers(self.network)
        width = self.network.config.hidden_size
        self.widths = [width] * len(self._layers)
        self._names = np.zeros((0, width), np.float32)
        if names := _in_words(classes):
            self._names = _unit(self.logits(names, team)[:, -width:])

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        return super().tokenize([self._prompt + text for text in texts])

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        output = self.network(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True)
        return torch.cat([_mean(output.hidden_states[layer].float(), attention_mask) for layer in self._layers], dim=1)

    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        states = super().logits(texts, team, description)
        return np.hstack([states, _unit(states[:, -self.widths[-1] :]) @ self._names.T])


class WordStates(Reader):
    tagging = True

    def __init__(self, source: Pretrained, max_tokens: int) -> None:
        super().__init__(source.load(AutoModel, dtype=torch.float32), source.load(AutoTokenizer), max_tokens)
        self._layers = _probed_layers(self.network)
        self.widths = [self.network.config.hidden_size] * len(self._layers)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, at: Tensor) -> Tensor:
        output = self.network(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True)
        return torch.cat([output.hidden_states[layer].flatten(0, 1)[at] for layer in self._layers], dim=1)


class Entailment(Reader):
    """Asks an NLI model whether a text entails "This example is CLASS.", once for each class."""

    def __init__(self, source: Pretrained, classes: Sequence[str], max_tokens: int) -> None:
        network = source.load(AutoModelForSequenceClassification, dtype=torch.float32)
        super().__init__(network, source.load(AutoTokenizer), max_tokens)
        self.widths = []
        self._claims = [f"This example is {name}." for name in _in_words(classes) or classes]
        self._entailment = entailment_output(source)

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        premises = [text for text in texts for _ in self._claims]
        pairs = self.tokenizer(premises, self._claims * len(texts), truncation=True)
        return Tokens(pairs.input_ids, self.tokenizer.pad_token_id)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if getattr(self.network.config, "type_vocab_size", 0) > 1:
            ends = (input_ids == self.tokenizer.sep_token_id).long()
            inputs["token_type_ids"] = (ends.cumsum(dim=1) - ends).clamp(max=1)
        return self.network(**inputs).logits.float().log_softmax(dim=1)[:, self._entailment]

    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        return infer(self, self.tokenize(texts), team, description).reshape(len(texts), -1)


class Trained(Reader):
    """A classifier or tagger. Its outputs are matched to the classes by name, or else a probe learns what they mean."""

    def __init__(self, model: Predictor, classes: Sequence[str]) -> None:
        super().__init__(model.network, model.tokenizer, None)
        self.tagging = model.tagging
        self._model = model
        self._columns: list[int] | slice = slice(None)
        self.widths = [len(model.classes)]
        for spell in (str.casefold, str):
            own = {spell(name): output for output, name in enumerate(model.classes)}
            columns = [own[spell(name)] for name in classes if spell(name) in own]
            # A tagger's further tags, such as those of BIOES, hold part of its answer.
            if len(set(columns)) == len(classes) and (len(own) == len(classes) or not model.tagging):
                self._columns, self.widths = columns, []

    def forward(self, **batch: Tensor) -> Tensor:
        return self._model(**batch)[:, self._columns]


def _probed_layers(network: Any) -> list[int]:
    """The last layers are bent towards the model's own objective, so one at two thirds of the depth is read too."""
    depth = network.config.num_hidden_layers
    return sorted({max(1, 2 * depth // 3), depth})


def _in_words(classes: Sequence[str]) -> list[str]:
    """The names as text, or none if they are numbers or codes."""
    names = [re.sub(r"[\W_]+", " ", name).strip().lower() for name in classes]
    return names if all(name.replace(" ", "").isalpha() for name in names) else []


def _mean(states: Tensor, attention_mask: Tensor) -> Tensor:
    return (states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

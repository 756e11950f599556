"""Hugging Face encoders as the loops see them: texts become `Tokens`, and a module turns those into logits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoModelForTokenClassification, AutoTokenizer

from sentbank.bank.errors import SentbankError
from sentbank.index.encoders.quiet import quietly
from sentbank.train.loop import infer
from sentbank.train.pretrained import LIKE_BERT, Pretrained
from sentbank.train.scoring import answer_places
from sentbank.train.team import Team
from sentbank.train.tokens import Tokens, word_tokens


class TextModel(nn.Module):
    """A network with its tokenizer. Subclasses map a batch of `Tokens` to a row for each text, or for each word."""

    tagging = False

    def __init__(self, network: Any, tokenizer: Any, max_tokens: int | None) -> None:
        super().__init__()
        self.network = network
        self.tokenizer = tokenizer
        # RoBERTa's table of positions has two rows that no token may use.
        positions = getattr(network.config, "max_position_embeddings", 514) - 2
        tokenizer.model_max_length = min(tokenizer.model_max_length, positions, max_tokens or positions)
        # The word table is up to half of the weights, and a task meets too little of it to improve it.
        network.get_input_embeddings().requires_grad_(False)
        if not torch.cuda.is_available():
            # For texts this short, the CPU's fused attention is slower than plain products, most of all backwards.
            with quietly():
                network.set_attn_implementation("eager")

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        if self.tagging:
            return word_tokens(self.tokenizer, texts)
        return Tokens(self.tokenizer(list(texts), truncation=True).input_ids, self.tokenizer.pad_token_id)

    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        outputs = infer(self, self.tokenize(list(rows)), team, description)
        return outputs[answer_places(list(rows), self.tagging)[np.array([rows[text] for text in texts])]]


class Predictor(TextModel):
    """An ordinary Hugging Face classifier or tagger: the baseline and the student."""

    auto_class: ClassVar[Any]

    @classmethod
    def start(cls, source: Pretrained, classes: Sequence[str], max_tokens: int, seed: int) -> Self:
        """The pretrained encoder under a new head, unless it has one for these very classes."""
        torch.manual_seed(seed)
        network = source.load(
            cls.auto_class,
            dtype=torch.float32,
            id2label=dict(enumerate(classes)),
            label2id={name: position for position, name in enumerate(classes)},
            problem_type="single_label_classification",
            ignore_mismatched_sizes=True,
        )
        model, before = cls(network, source.load(AutoTokenizer), max_tokens), source.load(AutoConfig)
        if "Classification" in str(before.architectures) and before.id2label != network.config.id2label:
            model.head.reset_parameters()
        return model

    @property
    def classes(self) -> list[str]:
        names = self.network.config.id2label
        return [names[position] for position in range(len(names))]

    @property
    def head(self) -> nn.Linear:
        """The layer that gives the logits."""
        return [layer for layer in self.network.modules() if isinstance(layer, nn.Linear)][-1]

    def save(self, folder: Path) -> None:
        with quietly():
            self.network.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)


class Classifier(Predictor):
    auto_class = AutoModelForSequenceClassification

    def __init__(self, network: Any, tokenizer: Any, max_tokens: int | None) -> None:
        super().__init__(network, tokenizer, max_tokens)
        if network.config.model_type in LIKE_BERT:
            # After its attention, the last layer need not work on the tokens that nothing will read.
            network.base_model.encoder.layer[-1].attention.output.register_forward_pre_hook(_first_token)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits


class Tagger(Predictor):
    auto_class = AutoModelForTokenClassification
    tagging = True

    def forward(self, input_ids: Tensor, attention_mask: Tensor, at: Tensor) -> Tensor:
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits.flatten(0, 1)[at]


def open_predictor(source: Pretrained | Path, max_tokens: int | None = None) -> Predictor:
    """A trained classifier or tagger."""
    source = Pretrained(name=str(source)) if isinstance(source, Path) else source
    tags = any(name.endswith("ForTokenClassification") for name in source.load(AutoConfig).architectures or ())
    kind = Tagger if tags else Classifier
    network, found = source.load(kind.auto_class, dtype=torch.float32, output_loading_info=True)
    if found["missing_keys"]:
        raise SentbankError(f"{source.name} is not a trained classifier. Give the model/ folder of a training run.")
    return kind(network, source.load(AutoTokenizer), max_tokens)


def fill_blanks(network: Any, at: Tensor, **inputs: Any) -> Any:
    """A masked language model's output, with its logits, (blanks, 1, vocabulary), computed only at the blanks."""

    def keep_blanks(encoder: nn.Module, arguments: object, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[at, None]

    with network.base_model.register_forward_hook(keep_blanks):
        return network(**inputs)


def switch_off_dropout(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0


def _first_token(layer: nn.Module, states: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(state[:, :1] for state in states)

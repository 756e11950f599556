"""A classifier that reads a masked language model's state at the blank in "TEXT It was ___."

The model has learnt to put its verdict on a text there, so a linear head needs few labels to read it. The head sees
the mean of all tokens too, which carries the topic. Nothing depends on what the classes are called.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from sentbank.train.loop import infer
from sentbank.train.models import TextModel, Tokens
from sentbank.train.pretrained import Pretrained
from sentbank.train.team import Team


class ClozeClassifier(TextModel):
    def __init__(self, source: Pretrained, class_count: int, max_tokens: int) -> None:
        super().__init__(source.load(AutoModel, dtype=torch.float32), source.load(AutoTokenizer), max_tokens)
        tokenizer = self.tokenizer
        self._prompt = tokenizer(f" It was {tokenizer.mask_token}.", add_special_tokens=False).input_ids
        # Counted from the end, past the closing token: the text itself may contain the mask token.
        self._blank_from_end = len(self._prompt) - self._prompt.index(tokenizer.mask_token_id) + 1
        self.head: nn.Module = nn.Linear(2 * self.network.config.hidden_size, class_count)

    def tokenize(self, texts: Sequence[str]) -> Tokens:
        room = self.tokenizer.model_max_length - len(self._prompt)
        ids = self.tokenizer(list(texts), truncation=True, max_length=room).input_ids
        return Tokens([[*row[:-1], *self._prompt, row[-1]] for row in ids], self.tokenizer.pad_token_id)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.network(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state.float()
        lengths = attention_mask.sum(1)
        at_blank = states[torch.arange(len(states), device=states.device), lengths - self._blank_from_end]
        mean = (states * attention_mask[..., None]).sum(1) / lengths[:, None]
        # The head's terms are large and nearly cancel, which 16 bits cannot follow.
        with torch.autocast(states.device.type, enabled=False):
            return self.head(torch.cat([at_blank, mean], dim=1))

    def fit_head(self, texts: Sequence[str], labels: np.ndarray, team: Team, description: str) -> None:
        """Logistic regression on the encoder's states, which leaves the encoder as it is."""
        head, self.head = self.head, nn.Identity()
        features = infer(self, self.tokenize(texts), team, description).astype(np.float64)
        self.head = head
        scaler = StandardScaler().fit(features)
        regression = LogisticRegression(C=0.5 / len(texts) ** 0.5, max_iter=1000)
        regression.fit(scaler.transform(features), labels)
        weight = regression.coef_ / scaler.scale_
        bias = regression.intercept_ - weight @ scaler.mean_
        if len(weight) == 1:  # For two classes, scikit-learn keeps only the difference between their logits.
            weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
        head.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})

    def save_changes(self, path: Path) -> None:
        """Save the weights that training may have changed."""
        save_file({name: weight.data for name, weight in self.named_parameters() if weight.requires_grad}, path)

    def load_changes(self, path: Path) -> None:
        self.load_state_dict(load_file(path), strict=False)

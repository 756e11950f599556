"""The parts of a BERT or RoBERTa sentence encoder, from which both fast paths are built."""

from dataclasses import dataclass
from typing import Any

import torch

_FAMILY = ("bert", "roberta", "xlm-roberta", "camembert")


@dataclass(frozen=True)
class Bert:
    network: Any  # The Hugging Face model.
    pooling: str  # mean, max or cls.
    head: list[Any]  # sentence-transformers' Dense and Normalize modules, which follow pooling.

    @classmethod
    def of(cls, model: Any) -> "Bert | None":
        """The parts of a SentenceTransformer, or None if it does anything that the fast paths do not."""
        if [type(module).__name__ for module in model][:2] != ["Transformer", "Pooling"]:
            return None
        transformer, pooling, *head = model
        config = transformer.auto_model.config
        covered = (
            config.model_type in _FAMILY
            and config.hidden_act == "gelu"
            and not config.is_decoder
            and pooling.pooling_mode in ("mean", "max", "cls")
            and pooling.include_prompt
            and all(
                type(module).__name__ in ("Dense", "Normalize")
                and module.module_input_name == module.module_output_name == "sentence_embedding"
                for module in head
            )
        )
        return cls(transformer.auto_model, pooling.pooling_mode, head) if covered else None

    @property
    def positions(self) -> torch.Tensor:
        """What is added to the word vector of a sentence's first token, its second, and so on."""
        config, embeddings = self.network.config, self.network.embeddings
        first = 0 if config.model_type == "bert" else config.pad_token_id + 1
        return torch.add(embeddings.position_embeddings.weight[first:], embeddings.token_type_embeddings.weight[0])

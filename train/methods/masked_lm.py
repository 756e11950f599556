"""SentAugment's control: more masked-LM training on the retrieved text, and then fine-tuning as for the baseline."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM, AutoTokenizer

from sentbank.bank.errors import SentbankError
from sentbank.train.loop import fit
from sentbank.train.methods.lesson import Lesson
from sentbank.train.models import Predictor, TextModel, fill_blanks
from sentbank.train.results import Checks
from sentbank.train.tokens import Tokens
from sentbank.train.tuning import fresh_model, tune_on_gold, usual_epochs

_MASKED_SHARE = 0.15
# Of the chosen tokens, as in BERT. The rest stay as they are.
_HIDDEN_SHARE, _SWAPPED_SHARE = 0.8, 0.1


class MaskedModel(TextModel):
    def masked(self, texts: Sequence[str], rng: np.random.Generator) -> tuple[Tokens, np.ndarray]:
        """The texts with blanks, and the token that belongs in each blank."""
        encoded = self.tokenizer(list(texts), truncation=True, return_special_tokens_mask=True)
        rows, blanks, answers = [], [], []
        for row, special in zip(map(np.array, encoded.input_ids), encoded.special_tokens_mask, strict=True):
            ordinary = np.flatnonzero(np.logical_not(special))
            at = rng.permutation(ordinary if len(ordinary) else [0])[: max(1, round(_MASKED_SHARE * len(ordinary)))]
            answers.append(row[at])
            fate, others = rng.random(len(at)), rng.integers(len(self.tokenizer), size=len(at))
            cases = [fate < _HIDDEN_SHARE, fate < _HIDDEN_SHARE + _SWAPPED_SHARE]
            row[at] = np.select(cases, [self.tokenizer.mask_token_id, others], row[at])
            rows.append(row.tolist())
            blanks.append(at)
        return Tokens(rows, self.tokenizer.pad_token_id, blanks), np.concatenate(answers)

    def forward(self, at: Tensor, **inputs: Tensor) -> Tensor:
        return fill_blanks(self.network, at, **inputs).logits[:, 0]


def masked_lm(lesson: Lesson) -> tuple[Predictor, Checks]:
    plan, settings = lesson.plan, lesson.plan.settings
    torch.manual_seed(settings.seed)
    network = plan.student.load(AutoModelForMaskedLM, dtype=torch.float32)
    reader = MaskedModel(network, plan.student.load(AutoTokenizer), settings.max_tokens)
    if reader.tokenizer.mask_token is None:
        raise SentbankError(f"--student {plan.student.name} has no mask token, which --method masked-lm needs.")
    schedule = lesson.schedule(reader, usual_epochs(len(plan.candidates), at_thousand=3))
    # One pass over copies, so that each epoch has blanks of its own.
    tokens, answers = reader.masked(plan.candidates * schedule.epochs, np.random.default_rng(settings.seed))
    fit(reader, tokens, answers, replace(schedule, epochs=1), lesson.team, "Masked-LM training")
    model = fresh_model(plan.student, plan)
    model.network.base_model.load_state_dict(network.base_model.state_dict(), strict=False)
    return model, tune_on_gold(model, plan, lesson.team, "Training the student")

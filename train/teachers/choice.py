"""`--teacher auto`: the best members that the hardware can afford.

Costs are counted in multiplications, not timed, so that a busy machine chooses as an idle one does.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch

from sentbank.bank.languages import language_of
from sentbank.train.plan import Plan
from sentbank.train.pretrained import find_model
from sentbank.train.teachers.names import BASELINE, Kind, Member
from sentbank.train.team import Team
from sentbank.train.tuning import gold_epochs

BUDGETED_SENTENCES = 10_000
_FLOPS = {"core": 45e9, "core in bfloat16": 200e9, "gpu": 30e12}
_PROMPT_TOKENS = 4
_TRAINING_PASSES = 3
# With fewer labels, probes on a frozen encoder do better than fine-tuning it.
_ANSWERS_TO_FINE_TUNE = 1000


class Offer(NamedTuple):
    kind: Kind
    model: str
    weights: float  # Outside the word table.


# By (tagging, English), the most useful for its cost first.
OFFERS = {
    (False, True): [
        Offer("probe", "intfloat/e5-small-v2", 21e6),
        Offer("finetune", "FacebookAI/roberta-base", 85e6),
        Offer("cloze", "FacebookAI/roberta-base", 85e6),
        Offer("probe", "intfloat/e5-base-v2", 85e6),
    ],
    (False, False): [
        Offer("probe", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 21e6),
        Offer("finetune", "FacebookAI/xlm-roberta-base", 85e6),
        Offer("probe", "FacebookAI/xlm-roberta-base", 85e6),
    ],
    (True, True): [
        Offer("probe", "FacebookAI/roberta-base", 85e6),
        Offer("finetune", "FacebookAI/roberta-base", 85e6),
    ],
    (True, False): [
        Offer("probe", "FacebookAI/xlm-roberta-base", 85e6),
        Offer("finetune", "FacebookAI/xlm-roberta-base", 85e6),
    ],
}


def choose_members(plan: Plan, lengths: np.ndarray, team: Team) -> list[Member]:
    """The offers that fit `--teacher-seconds`, or else the cheapest. `lengths` are the gold texts', in tokens."""
    texts = plan.gold.texts[:: -(-len(plan.gold) // 200)]
    [(language, _)] = Counter(map(language_of, texts)).most_common(1)
    can_fine_tune = len(plan.gold.labels) >= _ANSWERS_TO_FINE_TUNE
    offers = [offer for offer in OFFERS[plan.tagging, language == "en"] if can_fine_tune or offer.kind != "finetune"]
    speed = sum(team.gather(_flops(team)))

    def seconds(offer: Offer) -> float:
        learning = len(plan.gold) * (_TRAINING_PASSES * gold_epochs(plan) if offer.kind == "finetune" else 1)
        return 2 * offer.weights * (lengths.mean() + _PROMPT_TOKENS) * (learning + BUDGETED_SENTENCES) / speed

    chosen: list[Offer] = []
    for offer in offers:
        if sum(map(seconds, [*chosen, offer])) <= plan.settings.teacher_seconds:
            chosen.append(offer)
    chosen = chosen or [min(offers, key=seconds)]
    members = [Member(kind=offer.kind, model=find_model(offer.model, "--teacher")) for offer in chosen]
    # Only dev examples can tell how far to trust a model that has learnt the gold ones by heart.
    return [*members, BASELINE] if plan.dev else members


def _flops(team: Team) -> float:
    if team.device.type == "cuda":
        return _FLOPS["gpu"]
    return torch.get_num_threads() * _FLOPS["core in bfloat16" if team.half_precision() else "core"]

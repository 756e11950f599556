"""Fine-tuning a model, and keeping the learning rate and checkpoint that do best on the dev examples."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from sentbank.train.loop import Judge, Schedule, fit, trained_weights
from sentbank.train.models import Classifier, Predictor, Tagger, TextModel
from sentbank.train.plan import Plan
from sentbank.train.pretrained import Pretrained
from sentbank.train.results import Checks
from sentbank.train.team import Team

_MAX_EPOCHS = 20
_GOLD_BATCH_SIZE = 16
# Multiples of the usual learning rate. The first is the one used when there are no dev examples to choose with.
_SWEPT_RATES = (1.0, 0.3, 3.0)


def usual_learning_rate(model: TextModel) -> float:
    """Wider networks need smaller steps: 1e-4 for MiniLM, 5e-5 for BERT-base. A batch of tags bears twice that."""
    return (2e-4 if model.tagging else 1e-4) * 384 / model.network.config.hidden_size


def usual_epochs(examples: int, at_thousand: int) -> int:
    """Fewer examples than a thousand need more passes to make enough steps, and more need fewer."""
    return int(np.clip(round(at_thousand * math.sqrt(1000 / examples)), at_thousand // 2, _MAX_EPOCHS))


def gold_epochs(plan: Plan) -> int:
    return usual_epochs(len(plan.gold), at_thousand=3 if plan.settings.quick_baseline else 4 if plan.tagging else 7)


def fresh_model(source: Pretrained, plan: Plan) -> Predictor:
    kind = Tagger if plan.tagging else Classifier
    model = kind.start(source, plan.classes, plan.settings.max_tokens, plan.settings.seed)
    if plan.tagging:
        # Nearly every tag is O. Left to learn that, the encoder would make all words alike.
        model.head.bias.data = torch.from_numpy(np.log(plan.gold.counts + 1)).float()
    return model


def best_lean(logits: np.ndarray, plan: Plan) -> np.ndarray:
    """What to add to the logits, judging by those of the dev examples.

    Few labels make a tagger too shy of entities, and shots drawn evenly hide how common each class is.
    """
    if plan.tagging:
        leans = [-amount * np.eye(len(plan.classes))[0] for amount in (0, 1, 2, 3)]
    else:
        ratio = np.log((plan.dev.counts + 1) / (plan.gold.counts + 1))
        leans = [amount * (ratio - ratio.mean()) for amount in (0, 1)]
    return max(leans, key=lambda lean: plan.dev.score(logits + lean).headline)


def tune_on_gold(model: Predictor, plan: Plan, team: Team, description: str, *, sweep: bool = True) -> Checks:
    """Fine-tune on the gold labels alone."""
    rates = _SWEPT_RATES if sweep and not plan.settings.quick_baseline else _SWEPT_RATES[:1]
    schedules = [
        Schedule(
            learning_rate=rate * usual_learning_rate(model),
            epochs=gold_epochs(plan),
            batch_size=_GOLD_BATCH_SIZE,
            seed=plan.settings.seed,
        )
        for rate in rates
    ]
    return fine_tune(model, plan.gold.texts, plan.gold.targets, schedules, plan, team, description)


def fine_tune(
    model: Predictor,
    texts: Sequence[str],
    targets: np.ndarray,
    schedules: Sequence[Schedule],
    plan: Plan,
    team: Team,
    description: str,
) -> Checks:
    """Train from the same start once per schedule, and leave the best weights in `model`.

    Without dev examples there is no choosing: the result is the end of the first schedule.
    """
    tokens = model.tokenize(texts)
    judge = dev_judge(model, plan, team)
    if not judge:
        return fit(model, tokens, targets, schedules[0], team, description)
    start = best = trained_weights(model)
    checks = Checks()
    for number, schedule in enumerate(schedules, start=1):
        model.load_state_dict(start, strict=False)
        title = f"{description} ({number}/{len(schedules)})" if len(schedules) > 1 else description
        latest = fit(model, tokens, targets, schedule, team, title, judge=judge)
        checks = Checks(tried=checks.tried + latest.tried)
        if checks.chosen == latest.chosen:
            best = trained_weights(model)
    model.load_state_dict(best, strict=False)
    lean_on_dev(model, plan, team)
    return checks


def dev_judge(model: Predictor, plan: Plan, team: Team) -> Judge | None:
    def judge() -> tuple[float, float]:
        logits = model.logits(plan.dev.texts, team)
        logits = logits + best_lean(logits, plan)
        return plan.dev.score(logits).headline, plan.dev.loss(logits)

    return judge if plan.dev else None


def lean_on_dev(model: Predictor, plan: Plan, team: Team) -> Predictor:
    """Build into the model the lean under which it was judged."""
    if plan.dev and model.head.bias is not None:
        lean, head = best_lean(model.logits(plan.dev.texts, team), plan), model.head
        head.bias.data += torch.as_tensor(lean).to(head.bias)
    return model

"""DaMSTF (ACL 2023): self-training with a domain-adversarial phase and meta-learned instance weights."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import entr, expit, softmax

from sentbank.train.loop import Judge, Schedule, fit
from sentbank.train.methods.adversary import adversarial_phase
from sentbank.train.methods.domains import Domains, Learner, Output, Subset, read
from sentbank.train.methods.instance_weights import CachedHead, learn_weights
from sentbank.train.results import Checks
from sentbank.train.team import Team

_TRUSTED_SHARE = 0.1
_HEAD_RATE = 0.1
# The paper meets each example in five epochs of a round. Over cached features, as many passes cost next to nothing.
_HEAD_PASSES = 5


@dataclass(frozen=True)
class Adapted:
    """The checks of the last round, and what it made of each unlabelled example."""

    checks: Checks
    probabilities: np.ndarray
    weights: np.ndarray  # In 0..1. Not a number for the trusted examples, which are not trained on.


def damstf(
    learner: Learner,
    domains: Domains,
    schedule: Schedule,
    team: Team,
    judge: Judge | None = None,
    *,
    without: Collection[str] = (),
    full_gradient: bool = False,
) -> Adapted:
    """Adapt a learner that has been trained on the labelled examples. Each of the schedule's epochs is a round.

    `without` may name "adversary", "meta-constructor", "weights" and "pseudo-labels".
    """
    inputs, everything = domains.inputs, np.arange(len(domains.in_target))
    weights, rng = np.zeros(len(everything), np.float32), np.random.default_rng(schedule.seed)
    guesses = np.full(len(domains.unlabelled), -1)
    given = domains.labelled[domains.in_target[domains.labelled]]
    if "meta-constructor" in without and "weights" not in without and not len(given):
        team.tell("Without the meta constructor or target labels there is nothing to learn weights from.")
    for number in range(schedule.epochs):
        one_round = replace(schedule, epochs=1, seed=schedule.seed + number)
        logits = read(learner, inputs, domains.unlabelled, team, f"Round {number + 1}: labelling").logits
        probabilities = softmax(logits, axis=1)
        weights[domains.unlabelled[probabilities.argmax(axis=1) != guesses]] = 0  # They were another label's.
        guesses = probabilities.argmax(axis=1)
        targets = np.concatenate([domains.targets, np.eye(logits.shape[1])[guesses]], dtype=np.float32)

        trusted = domains.unlabelled[_surest(probabilities, 0 if "meta-constructor" in without else _TRUSTED_SHARE)]
        # Given target labels make at least half of the trusted examples.
        meta_rows = np.concatenate([np.resize(given, max(len(given), len(trusted))) if len(given) else given, trusted])
        rows = domains.labelled if "pseudo-labels" in without else np.setdiff1d(everything, trusted)
        if "adversary" not in without:
            adversarial_phase(learner, domains, one_round, team)
        if len(meta_rows) and "weights" not in without:
            weighed = np.setdiff1d(rows, meta_rows)
            if full_gradient:
                module, rate = Output(learner), schedule.learning_rate
                weights = learn_weights(module, inputs, targets, weighed, meta_rows, weights, rate, rng, team)
            else:
                head = CachedHead(read(learner, inputs, everything, team, f"Round {number + 1}: weighing"))
                for _ in range(_HEAD_PASSES):
                    weights = learn_weights(head, head, targets, weighed, meta_rows, weights, _HEAD_RATE, rng, team)

        # Cross-entropy is linear in its targets, so scaling them weighs the examples.
        repeats = max(1, round(np.isin(rows, domains.unlabelled).sum() / len(domains.labelled)))
        rows = np.concatenate([rows, np.tile(domains.labelled, repeats - 1)])  # So that labels are about half.
        weighted = (targets * 2 * expit(weights)[:, None])[rows]
        title = f"Round {number + 1}: training"
        last_judge = judge if number + 1 == schedule.epochs else None
        checks = fit(Output(learner), Subset(inputs, rows), weighted, one_round, team, title, judge=last_judge)
    shares = np.where(np.isin(everything, rows), expit(weights), np.nan)
    return Adapted(checks, probabilities, shares[domains.unlabelled])


def _surest(probabilities: np.ndarray, share: float) -> np.ndarray:
    """The rows of lowest entropy, class by class: a set of one class would teach the weights to favour it."""
    order = np.argsort(entr(probabilities).sum(axis=1), kind="stable")
    by_class = [order[probabilities.argmax(axis=1)[order] == label] for label in range(probabilities.shape[1])]
    return np.concatenate([rows[: math.ceil(share * len(rows))] for rows in by_class])

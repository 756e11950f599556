"""Pivots (Yu & Jiang, 2016): words that mark a class in the source and occur in the target too.

Learning to tell, from the rest of a sentence, which pivots it held teaches a model the target's own words for them.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from torch import Tensor, nn

from sentbank.train.loop import Inputs, Judge, Schedule, fit, soft_cross_entropy
from sentbank.train.methods.domains import Learner, Output, feature_width
from sentbank.train.results import Checks
from sentbank.train.team import Team

WORD = re.compile(r"n['’]t\b|[^\W\d]+?(?=n['’]t\b)|[^\W\d]+", re.IGNORECASE)
_NEGATORS = frozenset({"not", "no", "without", "never", "n't", "n’t", "hardly", "cannot"})
_NEGATION_REACH = 3
_MIN_TEXTS = 3
_TOP_SHARE = 0.25
_MAX_A_CLASS = 150
# In place of the paper's part-of-speech filter, a pivot must be this many times as common in its class as outside it.
_MIN_RATIO = 2.0
_SMOOTHING = 1e-6


@dataclass(frozen=True)
class Pivots:
    by_class: list[list[str]]  # The strongest first.
    votes: dict[str, tuple[int, int]]  # Each pivot's class, and the class that it stands for after a negation.

    def mask(self, texts: Sequence[str], placeholder: str) -> tuple[list[str], np.ndarray]:
        """The texts with their pivots hidden, and (texts, classes): whether each held a pivot of each class."""
        held = np.zeros((len(texts), len(self.by_class)), np.float32)
        for row, text in enumerate(texts):
            words = WORD.findall(text.lower())
            for place, word in enumerate(words):
                if word in self.votes:
                    is_negated = not _NEGATORS.isdisjoint(words[max(0, place - _NEGATION_REACH) : place])
                    held[row, self.votes[word][is_negated]] = 1
        return [
            WORD.sub(lambda word: placeholder if word[0].lower() in self.votes else word[0], t) for t in texts
        ], held


def find_pivots(source: Sequence[str], targets: np.ndarray, target: Sequence[str]) -> Pivots:
    """Each class's words of highest weighted log-likelihood ratio. `targets` are the source's, one-hot."""
    held = [set(WORD.findall(text.lower())) for text in source]
    in_source = Counter(word for words in held for word in words)
    in_target = Counter(word for text in target for word in set(WORD.findall(text.lower())))
    shared = {word for word, count in (in_source & in_target).items() if count >= _MIN_TEXTS and len(word) > 1}
    words = sorted(shared - ENGLISH_STOP_WORDS - _NEGATORS)
    places = {word: place for place, word in enumerate(words)}
    counts = np.zeros((len(words), targets.shape[1]))
    for present, label in zip(held, targets.argmax(axis=1), strict=True):
        counts[[places[word] for word in present if word in places], label] += 1
    sizes = targets.sum(axis=0)
    inside = counts / sizes + _SMOOTHING
    ratios = inside / ((counts.sum(axis=1, keepdims=True) - counts) / (sizes.sum() - sizes) + _SMOOTHING)
    scores = inside * np.log(ratios)
    by_class, most = [], min(_MAX_A_CLASS, int(np.ceil(_TOP_SHARE * len(words))))
    for label in range(targets.shape[1]):
        fit_for_it = np.flatnonzero((scores.argmax(axis=1) == label) & (ratios[:, label] >= _MIN_RATIO))
        by_class.append([words[place] for place in fit_for_it[np.argsort(-scores[fit_for_it, label])][:most]])
    opposites = inside.argmin(axis=1)
    votes = {word: (label, int(opposites[places[word]])) for label, chosen in enumerate(by_class) for word in chosen}
    return Pivots(by_class, votes)


class _WithAuxiliaryHead(nn.Module):
    def __init__(self, learner: Learner, width: int, classes: int) -> None:
        super().__init__()
        self.learner = learner
        self.auxiliary = nn.Linear(width, classes)

    def forward(self, **batch: Tensor) -> Tensor:
        features, logits = self.learner(**batch)
        return torch.cat([logits, self.auxiliary(features)], dim=1)


def train_with_pivots(
    learner: Learner,
    prepare: Callable[[list[str]], Inputs],
    labelled: list[str],
    targets: np.ndarray,
    masked: tuple[list[str], np.ndarray],
    schedule: Schedule,
    team: Team,
    judge: Judge | None = None,
    *,
    joint: bool = True,
) -> Checks:
    """Learn the labels and the auxiliary tasks of `Pivots.mask`: together, or the auxiliary tasks first."""
    (texts, held), classes = masked, targets.shape[1]
    together = labelled if joint else []
    inputs = prepare(together + texts)
    # A row's labels, its pivots, and whether it is one of the masked texts.
    wanted = np.zeros((len(together) + len(texts), 2 * classes + 1), np.float32)
    wanted[: len(together), :classes] = targets[: len(together)]
    wanted[len(together) :, classes:] = np.pad(held, [(0, 0), (0, 1)], constant_values=1)

    def loss(output: Tensor, wanted: Tensor) -> Tensor:
        logits, guesses = output.float().chunk(2, dim=1)
        auxiliary = nn.functional.binary_cross_entropy_with_logits(guesses, wanted[:, classes:-1], reduction="none")
        return soft_cross_entropy(logits, wanted[:, :classes]) + wanted[:, -1] * auxiliary.sum(dim=1)

    torch.manual_seed(schedule.seed)
    module = _WithAuxiliaryHead(learner, feature_width(learner, inputs, team), classes)
    checks = fit(module, inputs, wanted, schedule, team, "Learning pivots", loss=loss, judge=judge if joint else None)
    if joint:
        return checks
    return fit(Output(learner), prepare(labelled), targets, schedule, team, "Training the student", judge=judge)

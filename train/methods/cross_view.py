"""Cross-View Training (Clark et al., 2018): from part of its input, a model learns what it says given all of it.

In a Transformer every state sees the whole sentence, so a view is the input encoded again with some of it hidden.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from sentbank.train.batches import Ragged
from sentbank.train.loop import Batch, Inputs, Judge, Schedule, fit, given_losses, soft_cross_entropy
from sentbank.train.methods.domains import Learner, Reading, read
from sentbank.train.results import Checks
from sentbank.train.team import Team

_HIDDEN_SHARE = 0.2
_UNLABELLED_PER_LABELLED = 3
_SAMPLE = 512


class View(NamedTuple):
    restrict: Callable[[Batch], Batch]
    # Whether the model's own head is a fair start for this view's. It is not where a neighbouring word is read.
    starts_as_the_head: bool = True


def token_views(mask_id: int, tagging: bool) -> list[View]:
    """For a batch of `Tokens`."""
    hidden = View(partial(_with_blanks, mask_id))
    if not tagging:
        return [hidden, View(partial(_one_half, True)), View(partial(_one_half, False))]
    sides = [View(partial(_one_side, left, shift), not shift) for left in (True, False) for shift in (0, 1)]
    return [hidden, *sides]


def _inner(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each position's place in its text, from 0 to 1, and whether it lies between the opening and closing tokens."""
    places = torch.arange(mask.shape[1], device=mask.device) / (mask.sum(dim=1, keepdim=True) - 1).clamp(min=1)
    return places, (places > 0) & (places < 1)


def _with_blanks(mask_id: int, batch: Batch) -> Batch:
    places, is_inner = _inner(batch["attention_mask"])
    is_hidden = is_inner & (torch.rand_like(places) < _HIDDEN_SHARE)
    return batch | {"input_ids": batch["input_ids"].masked_fill(is_hidden, mask_id)}


def _one_half(first: bool, batch: Batch) -> Batch:
    places, is_inner = _inner(batch["attention_mask"])
    is_hidden = is_inner & (places > 0.6 if first else places < 0.4)
    return batch | {"attention_mask": batch["attention_mask"].masked_fill(is_hidden, 0)}


def _one_side(left: bool, shift: int, batch: Batch) -> Batch:
    """Each token sees only one side. With `shift`, a word is foretold from its neighbour on that side."""
    mask = batch["attention_mask"].bool()
    seen = torch.ones(mask.shape[1], mask.shape[1], dtype=torch.bool, device=mask.device)
    seen = (seen.tril() if left else seen.triu()) & mask[:, None, None]
    at = batch["at"]
    if shift and left:
        at = (at - 1).clamp(min=0)
    elif shift:  # Past all of the word's pieces: at the next word, or at the closing token.
        texts, following = at // mask.shape[1], at.roll(-1)
        closing = texts * mask.shape[1] + mask.sum(dim=1)[texts] - 1
        at = torch.where(following > at, torch.minimum(following, closing), closing)
    return batch | {"attention_mask": torch.where(seen, 0.0, -1e4), "at": at}


class _BothKinds:
    """Batches whose labelled and unlabelled examples come apart. Labelled ones repeat, so as not to be drowned."""

    def __init__(self, inputs: Inputs, targets: np.ndarray, labelled: int) -> None:
        self._inputs, self._targets, self._labelled = inputs, targets, labelled
        unlabelled = np.arange(labelled, len(inputs.lengths))
        repeats = max(1, round(len(unlabelled) / labelled / _UNLABELLED_PER_LABELLED))
        self._rows = np.concatenate([np.tile(np.arange(labelled), repeats), unlabelled])
        self.lengths = inputs.lengths[self._rows]
        self.outputs = Ragged(inputs.outputs.counts[self._rows])

    def batch(self, rows: np.ndarray) -> Batch:
        rows = self._rows[rows]
        labelled, unlabelled = rows[rows < self._labelled], rows[rows >= self._labelled]
        parts = {"labelled": labelled, "unlabelled": unlabelled}
        batch = {kind: self._inputs.batch(part) if len(part) else {} for kind, part in parts.items()}
        return batch | {"targets": torch.from_numpy(self._targets[self._inputs.outputs[labelled]])}


class _CrossView(nn.Module):
    """Gives a loss for each output."""

    def __init__(self, learner: Learner, views: Sequence[View], sample: Reading) -> None:
        super().__init__()
        self.learner = learner
        self._views = views
        self.heads = nn.ModuleList(_first_head(view, sample) for view in views)

    def forward(self, labelled: Batch, unlabelled: Batch, targets: Tensor) -> Tensor:
        losses = [soft_cross_entropy(self.learner(**labelled)[1], targets)] if labelled else []
        if unlabelled:
            with torch.no_grad():
                wanted = self.learner.eval()(**unlabelled)[1].float().softmax(dim=1)
            torch.clear_autocast_cache()  # Its copies of the weights may have been made without gradients.
            number = int(torch.randint(len(self._views), ()))
            features, _ = self.learner.train()(**self._views[number].restrict(unlabelled))
            losses.append(soft_cross_entropy(self.heads[number](features), wanted))
        return torch.cat(losses)


def _first_head(view: View, sample: Reading) -> nn.Linear:
    """A likeness of the learner's head, found from what it gives; or one that knows only how common each class is."""
    head, likeness = nn.Linear(sample.features.shape[1], sample.logits.shape[1]), Ridge().fit(*sample)
    weight, bias = likeness.coef_, likeness.intercept_
    if not view.starts_as_the_head:
        weight, bias = 0 * weight, np.log(softmax(sample.logits, axis=1).mean(axis=0) + 1e-9)
    head.load_state_dict({"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)})
    return head


def cross_view(
    learner: Learner,
    inputs: Inputs,
    targets: np.ndarray,
    views: Sequence[View],
    schedule: Schedule,
    team: Team,
    judge: Judge | None = None,
) -> Checks:
    """Train on, from a learner that knows the labels. `targets` are those of the first examples of `inputs`."""
    both = _BothKinds(inputs, targets, labelled=int(np.searchsorted(inputs.outputs.starts, len(targets))))
    sample = np.arange(len(inputs.lengths))[:: -(-len(inputs.lengths) // _SAMPLE)]
    module = _CrossView(learner, views, read(learner, inputs, sample, team))
    unused = np.zeros(both.outputs.counts.sum())
    return fit(module, both, unused, schedule, team, "Training across views", loss=given_losses, judge=judge)

"""Tuning a sentence encoder on paraphrases against hard negatives, as SentAugment's SASE is tuned."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import pearsonr, spearmanr
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import (
    MultipleNegativesRankingLoss,
    TripletDistanceMetric,
    TripletLoss,
)
from sentence_transformers.util import cos_sim
from torch import Tensor, nn

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.bank.urls import Location
from sentbank.index.encoders.prepare import DEFAULT_MODEL, EncoderName, usual_prompts
from sentbank.train.batches import Ragged
from sentbank.train.events import Display
from sentbank.train.loop import Batch, Schedule, fit, given_losses
from sentbank.train.pairs import Pairs, Similarity, TunedEncoder, read_paraphrases, read_rated_pairs
from sentbank.train.pretrained import loading
from sentbank.train.team import Team

_MARGIN = 0.4


class _PairInputs:
    """The tokens of anchors, of their paraphrases and of any negatives."""

    def __init__(self, encoder: Any, columns: Sequence[Sequence[str]], families: np.ndarray) -> None:
        self._encoder = encoder
        self._columns = columns
        self._families = families
        self.lengths = np.zeros(len(families), int)  # Length must not decide which texts meet as negatives.
        self.outputs = Ragged(np.ones(len(families), int))

    def batch(self, rows: np.ndarray) -> Batch:
        batch: Batch = {"families": torch.from_numpy(self._families[rows])}
        for role, texts in zip(("anchors", "paraphrases", "negatives"), self._columns, strict=False):
            tokens = self._encoder.preprocess([texts[row] for row in rows])
            batch[role] = {name: value for name, value in tokens.items() if isinstance(value, Tensor)}
        return batch


class _Losses(nn.Module):
    """A batch's loss, repeated for each pair as the training loop wants it."""

    def __init__(self, encoder: Any, loss: str) -> None:
        super().__init__()
        self.encoder = encoder
        self.is_margin = loss == "margin"
        self._compute = (
            TripletLoss(encoder, TripletDistanceMetric.COSINE, _MARGIN)
            if self.is_margin
            else MultipleNegativesRankingLoss(encoder)
        ).compute_loss_from_embeddings

    def forward(self, families: Tensor, **columns: Batch) -> Tensor:
        vectors = [self.encoder(column)["sentence_embedding"].float() for column in columns.values()]
        if self.is_margin:
            vectors = _with_hardest_negatives(vectors, families)
        return self._compute(vectors, None).nan_to_num().expand(len(families))


def _with_hardest_negatives(vectors: list[Tensor], families: Tensor) -> list[Tensor]:
    """Each anchor, its paraphrase, and the batch's nearest text that no chain of pairs calls its paraphrase."""
    anchors, others = vectors[0], torch.cat(vectors[1:])
    cosines = cos_sim(anchors, others).detach()
    cosines[:, : len(families)].masked_fill_(families[:, None] == families, -torch.inf)
    nearest = cosines.max(dim=1)
    return [column[nearest.values.isfinite()] for column in (anchors, vectors[1], others[nearest.indices])]


class EncoderTuner:
    def __init__(self, model: str, team: Team) -> None:
        with loading(model):
            self._encoder = SentenceTransformer(model, device=str(team.device))
        self._team = team
        # The prompts go by the model's name, which the tuned one will not have.
        query, passage = usual_prompts(model)
        if query:
            self._encoder.prompts |= {"query": query, "document": passage}
        self._prompt = self._encoder.prompts.get("query") or ""

    def tune(self, pairs: Pairs, loss: str, schedule: Schedule) -> None:
        columns = [[self._prompt + text for text in texts] for texts in (pairs.first, pairs.second, pairs.negatives)]
        inputs = _PairInputs(self._encoder, list(filter(None, columns)), pairs.families())
        objective, no_targets = _Losses(self._encoder, loss), np.zeros(len(pairs.first))
        fit(objective, inputs, no_targets, schedule, self._team, "Tuning", loss=given_losses)

    def similarity(self, rated: Pairs) -> Similarity:
        cosines = np.sum(self._encode(rated.first) * self._encode(rated.second), axis=1)
        return Similarity(
            spearman=spearmanr(cosines, rated.scores).statistic, pearson=pearsonr(cosines, rated.scores).statistic
        )

    def save(self, folder: Path) -> None:
        with loading(folder):
            self._encoder.save(str(folder), create_model_card=False)

    def _encode(self, texts: list[str]) -> np.ndarray:
        with torch.no_grad(), self._team.autocast():
            return self._encoder.encode(texts, prompt=self._prompt, normalize_embeddings=True, show_progress_bar=False)


def tune_encoder(
    pairs: Location, out: Location, encoder: Location | None, sts: Location | None, loss: str, schedule: Schedule
) -> TunedEncoder:
    name, folder = EncoderName.parse(os.fspath(encoder or DEFAULT_MODEL)), Store(out)
    if name.static:
        raise SentbankError(f"A static encoder is made from a model. Tune {name.model}, then index with static:DIR.")
    if loss not in ("margin", "ranking"):
        raise SentbankError(f"--loss should be 'margin' or 'ranking', not {loss!r}.")
    if not (schedule.epochs >= 1 and schedule.batch_size >= 1 and 0 < schedule.learning_rate < 1):
        raise SentbankError("--epochs and --batch-size should be at least 1, and --learning-rate between 0 and 1.")
    if not folder.is_local or not os.fspath(out) or folder.names(""):
        raise SentbankError(f"--out {folder.url} should be a new or empty folder on this machine.")
    paraphrases, rated = read_paraphrases(pairs), read_rated_pairs(sts) if sts else None

    tuner = EncoderTuner(name.model, Team.on_this_machine(Display()))
    before = tuner.similarity(rated) if rated else None
    tuner.tune(paraphrases, loss, replace(schedule, whole_batches=True))
    tuner.save(Path(folder.root))
    after = tuner.similarity(rated) if rated else None
    return TunedEncoder(path=folder.url, pairs=len(paraphrases.first), before=before, after=after)

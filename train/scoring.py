"""Scores of predicted classes, and of predicted entities."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sentbank.train.batches import Ragged
from sentbank.train.results import Scores
from sentbank.train.tags import entities


def answer_places(texts: Sequence[str], tagging: bool) -> Ragged:
    """Each text's rows among the logits."""
    return Ragged(np.array([text.count(" ") + 1 if tagging else 1 for text in texts], int))


@dataclass(frozen=True)
class Answers:
    """Texts and their right answers, as positions in `classes`: one for each text, or with `tagging` each word."""

    classes: list[str]
    tagging: bool
    texts: list[str]
    labels: list[int]

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def places(self) -> Ragged:
        """Each text's rows among the labels."""
        return answer_places(self.texts, self.tagging)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(np.array(self.labels, int), minlength=len(self.classes))

    @property
    def targets(self) -> np.ndarray:
        return np.eye(len(self.classes), dtype=np.float32)[self.labels]

    def loss(self, logits: np.ndarray) -> float:
        return float(np.mean(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), self.labels]))

    def score(self, logits: np.ndarray) -> Scores:
        truth, predicted = np.array(self.labels), logits.argmax(axis=1)
        wanted, given = self._findings(truth), self._findings(predicted)
        right = Counter(kind for kind, *_ in wanted & given)
        both = Counter(kind for kind, *_ in (*wanted, *given))
        return Scores(
            accuracy=float(np.mean(truth == predicted)),
            macro_f1=sum(2 * right[kind] / both[kind] for kind in sorted(both)) / max(1, len(both)),
            entity_f1=2 * right.total() / max(1, both.total()) if self.tagging else None,
        )

    def _findings(self, labels: np.ndarray) -> set[tuple[str | int, ...]]:
        """Each class or entity that `labels` assert, with its place."""
        names = [self.classes[label] for label in labels]
        if not self.tagging:
            return {(name, row) for row, name in enumerate(names)}
        ends = np.cumsum(self.places.counts).tolist()
        sentences = zip([0, *ends], ends, strict=False)
        return {(*entity, start) for start, end in sentences for entity in entities(names[start:end])}

"""What a method is given."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentbank.train.loop import Schedule
from sentbank.train.models import Predictor, TextModel
from sentbank.train.plan import Plan
from sentbank.train.team import Team
from sentbank.train.tuning import usual_learning_rate


@dataclass(frozen=True)
class Lesson:
    plan: Plan
    team: Team
    folder: Path  # For findings, which are stored with the stage.
    open_baseline: Callable[[], Predictor]
    read_labels: Callable[[], np.ndarray]  # The teacher's probabilities for the candidates.

    def schedule(self, model: TextModel, epochs: int, rate: float = 1.0) -> Schedule:
        """The student's, as the user set it, or else with these epochs and this multiple of the usual rate."""
        settings = self.plan.settings
        return Schedule(
            learning_rate=settings.learning_rate or rate * usual_learning_rate(model),
            epochs=settings.epochs or epochs,
            batch_size=settings.batch_size,
            seed=settings.seed,
        )

"""The values of `--method`: each makes the student."""

from collections.abc import Callable

from sentbank.train.methods.adaptation import with_cross_view, with_damstf, with_dann, with_pivots
from sentbank.train.methods.lesson import Lesson
from sentbank.train.methods.masked_lm import masked_lm
from sentbank.train.methods.self_training import self_training
from sentbank.train.models import Predictor
from sentbank.train.results import Checks

METHODS: dict[str, Callable[[Lesson], tuple[Predictor, Checks]]] = {
    "self-training": self_training,
    "masked-lm": masked_lm,
    "dann": with_dann,
    "damstf": with_damstf,
    "pivots": with_pivots,
    "pivots-sequential": with_pivots,
    "cvt": with_cross_view,
}

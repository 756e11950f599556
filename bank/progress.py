"""Progress and notices, always on stderr."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from sentbank.bank.usage import is_measuring, measuring, step

_SECONDS_WORTH_A_SUMMARY = 20


class _MeteredBar(tqdm):
    """For its length, a step of the stage that is being measured."""

    def __init__(self, desc: str, unit: str, label: str, **options: Any) -> None:
        self._step = ExitStack()
        self._count = self._step.enter_context(step(desc, unit))
        super().__init__(desc=label + desc, unit=unit if unit == "B" else f" {unit}", **options)

    def update(self, n: float | None = 1) -> None:
        super().update(n)
        self._count(n or 0)

    def close(self) -> None:
        super().close()
        self._step.close()


def progress_bar(description: str, total: float | None, unit: str, label: str = "") -> tqdm:
    """A bar with rate and time left, which appears only once the work has taken a second."""
    return _MeteredBar(
        description,
        unit,
        label,
        total=total,
        unit_scale=total is None or total >= 1000,
        smoothing=0.05,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        file=sys.stderr,
    )


@contextmanager
def summarised(stage: str) -> Iterator[None]:
    """Say at the end where the time went, unless it was short, or a recipe is measuring and will."""
    is_outermost = not is_measuring()
    with measuring(stage) as usage:
        yield
    if is_outermost and usage.seconds >= _SECONDS_WORTH_A_SUMMARY:
        notice(str(usage))


def format_bytes(size: int) -> str:
    return str(tqdm.format_sizeof(size, "B"))


def format_duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("min", 60))
    return next((f"{seconds / size:,.1f} {unit}" for unit, size in units if seconds >= 2 * size), f"{seconds:.0f} s")


def notice(message: str) -> None:
    tqdm.write(message, file=sys.stderr)

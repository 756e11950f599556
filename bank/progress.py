"""Progress and notices, always on stderr."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: float | None, unit: str) -> tqdm:
    """A bar with rate and time left, which appears only once the work has taken a second."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit if unit == "B" else f" {unit}",
        unit_scale=total is None or total >= 1000,
        smoothing=0.05,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        file=sys.stderr,
    )


def format_bytes(size: int) -> str:
    return str(tqdm.format_sizeof(size, "B"))


def notice(message: str) -> None:
    tqdm.write(message, file=sys.stderr)

"""Timing a module as a process of its own."""

import subprocess
import sys
import time

from benchmarks.ingest_measure import save

__all__ = ["save", "timed"]


def timed(module: str, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return round(time.perf_counter() - start, 2)

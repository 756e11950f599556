"""Timing a module as a process of its own, and recording results."""

import fcntl
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def timed(module: str, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return round(time.perf_counter() - start, 2)


def save(name: str, results: dict[str, object], *, quiet: bool = False) -> None:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    text = json.dumps({"hardware": f"{os.cpu_count()} threads of {processor}", **results}, indent=2)
    (RESULTS / f"{name}.json").write_text(text + "\n")
    if not quiet:
        print(text)


def recorded(name: str) -> dict[str, object]:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text())["runs"] if path.exists() else {}


def record(name: str, run: str, result: dict[str, object]) -> None:
    """Add one run to a file of results, which other processes may be adding to."""
    folder = os.open(RESULTS, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    save(name, {"runs": dict(sorted((recorded(name) | {run: result}).items()))}, quiet=True)
    os.close(folder)
    print(name, run, result, flush=True)

"""What the ingest benchmarks share: timing a whole process tree, and sentbank's side of each comparison."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path


def descendants(root: int) -> list[int]:
    found = [root]
    for pid in found:
        with suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def _kilobytes(pid: int) -> Counter:
    with suppress(OSError):
        lines = re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        return Counter({name: int(size) for name, size in lines})
    return Counter()


def measure(*command: object) -> dict[str, float]:
    """Seconds from start to exit, peak memory, and the JSON on the last line of stdout.

    `peak_mb` is that of the largest process. `total_mb` is that of all together, without mapped files.
    """
    peak_kb = total_kb = 0
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
                break
            sizes = [_kilobytes(pid) for pid in descendants(process.pid)]
            peak_kb = max(peak_kb, *(size["VmHWM"] for size in sizes))
            total_kb = max(total_kb, sum(size["RssAnon"] + size["RssShmem"] for size in sizes))
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"{command} failed")
        output.seek(0)
        reported = json.loads(output.read().splitlines()[-1])
    return {"seconds": round(seconds, 2), "peak_mb": round(peak_kb / 1024), "total_mb": total_kb >> 10, **reported}


def measure_sentbank(corpus: Path, *, on_ray: bool = False) -> dict[str, float]:
    """The command that a user types."""
    options = ["--workers", os.cpu_count()] if on_ray else []
    with tempfile.TemporaryDirectory() as bank:
        found = measure(sys.executable, "-m", "sentbank", "ingest", bank, corpus, "--json", *options)
        stored = sum(path.stat().st_size for path in Path(bank).rglob("*") if path.is_file())
    return {**{key: found[key] for key in ("seconds", "peak_mb", "sentences")}, "stored_mb": round(stored / 1e6)}

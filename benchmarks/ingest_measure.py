"""What the ingest benchmarks share: timing a whole process tree, and sentbank's side of each comparison."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def descendants(root: int) -> list[int]:
    found = [root]
    for pid in found:
        with suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def measure(*command: object) -> dict[str, float]:
    """Seconds from start to exit, the peak memory of the largest process, and the JSON on the last line of stdout."""
    peak_kb = 0
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
                break
            for pid in descendants(process.pid):
                with suppress(OSError, IndexError):
                    peak_kb = max(peak_kb, int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]))
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"{command} failed")
        output.seek(0)
        reported = json.loads(output.read().splitlines()[-1])
    return {"seconds": round(seconds, 2), "peak_mb": round(peak_kb / 1024), **reported}


def measure_sentbank(corpus: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as bank:
        return measure(sys.executable, "-m", "benchmarks.ingest_measure", corpus, bank)


def save(name: str, results: dict[str, object]) -> None:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    processor = models[0].partition(": ")[2] if models else platform.machine()
    text = json.dumps({"hardware": f"{os.cpu_count()} threads of {processor}", **results}, indent=2)
    (Path(__file__).parent / "results" / f"{name}.json").write_text(text + "\n")
    print(text)


def _ingest(corpus: str, bank: str) -> None:
    from sentbank.bank.actors import RayWorkers
    from sentbank.bank.ingest import ingest
    from sentbank.bank.store import Store
    from sentbank.cluster import connect

    connect()
    start = time.perf_counter()
    with RayWorkers(connect) as workers:
        report = ingest(Store(bank), [corpus], workers)
    seconds = round(time.perf_counter() - start, 2)
    stored_mb = sum(Store(bank).sizes("").values()) / 1e6
    print(
        json.dumps({"seconds_with_ray_running": seconds, "sentences": report.sentences, "stored_mb": round(stored_mb)})
    )


if __name__ == "__main__":
    _ingest(*sys.argv[1:])

"""`sentbank serve` as its callers see it: one query at a time, then 32 clients while a shard actor is killed.

    python -m benchmarks.serve BANK QUERIES.txt

QUERIES has one sentence a line. The clients run on the server's machine and share its cores. Linux only.
"""

import argparse
import asyncio
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import numpy as np

from benchmarks.ingest_measure import descendants
from benchmarks.measure import save
from sentbank import api

K = 10
CLIENTS = 32
WARM_UP = 100
# Options of `serve`, and whether there is a shard actor to kill.
SETUPS = {
    "default": ([], False),
    "two shard actors": (["--workers", "2"], True),
    "two shard actors, two replicas": (["--workers", "2", "--replicas", "2"], True),
}


@contextmanager
def server(bank: str, options: list[str]) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "sentbank", "serve", bank, "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if url := re.search(r"Serving .* at (http://\S+)", line):
                    yield url[1], process.pid
                    return
                print(line, end="", file=sys.stderr)
            raise SystemExit("The server did not start.")
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


def shard_actors(server_pid: int) -> list[int]:
    found = []
    for pid in descendants(server_pid):
        with suppress(OSError):
            if re.match(rb"ray::_?(Holder|Shard)", Path(f"/proc/{pid}/cmdline").read_bytes()):
                found.append(pid)
    return found


async def load(url: str, queries: Iterator[str], clients: int, seconds: float, victim: int | None = None) -> dict:
    """Each client asks again as soon as it has its answer. Anything but k neighbours with text is an error."""
    times, errors, start = [], 0, time.perf_counter()
    if victim:
        asyncio.get_running_loop().call_later(seconds / 3, os.kill, victim, signal.SIGKILL)

    async def client(session: aiohttp.ClientSession) -> None:
        nonlocal errors
        while (asked := time.perf_counter()) < start + seconds:
            try:
                async with session.post(f"{url}/search", json={"queries": [next(queries)], "k": K}) as response:
                    errors += sum(bool(row["text"]) for row in (await response.json())["results"]) != K
            except (aiohttp.ClientError, TimeoutError):
                errors += 1
            times.append(time.perf_counter() - asked)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    rate = round(len(times) / (time.perf_counter() - start))
    return {"clients": clients, "seconds": seconds, "errors": errors, "per_second": rate, **percentiles(times)}


def percentiles(seconds: list[float]) -> dict:
    median, p99, longest = (1000 * np.percentile(seconds, [50, 99, 100])).round(1).tolist()
    return {"requests": len(seconds), "median_ms": median, "p99_ms": p99, "longest_ms": longest}


def without_http(bank: str, queries: Iterator[str]) -> dict:
    times = []
    with api.open_bank(bank) as searcher:
        for query in itertools.islice(queries, WARM_UP + 500):
            start = time.perf_counter()
            searcher.search(query, K, with_source=True)
            times.append(time.perf_counter() - start)
    return percentiles(times[WARM_UP:])


def served(bank: str, queries: Iterator[str], options: list[str], kill: bool, seconds: float) -> dict:
    start = time.perf_counter()
    with server(bank, options) as (url, pid):
        results: dict = {"start_seconds": round(time.perf_counter() - start, 1)}
        results["alone"] = asyncio.run(load(url, queries, 1, seconds / 6))
        victim = shard_actors(pid)[0] if kill else None
        results["under_load"] = asyncio.run(load(url, queries, CLIENTS, seconds if kill else seconds / 3, victim))
        results["under_load"]["shard_actor_killed"] = kill and victim not in shard_actors(pid)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank")
    parser.add_argument("queries", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    lines = [line for line in arguments.queries.read_text().splitlines() if line.strip()]
    queries, index = itertools.cycle(lines), api.info(arguments.bank).index
    results = {"sentences": index.sentences, "shards": index.shards, "encoder": index.encoder, "k": K}
    results |= {"distinct_queries": len(set(lines)), "open_bank, without HTTP": without_http(arguments.bank, queries)}
    for name, (options, kill) in SETUPS.items():
        results[name] = served(arguments.bank, queries, options, kill, arguments.seconds)
    save("serve", results)


if __name__ == "__main__":
    main()

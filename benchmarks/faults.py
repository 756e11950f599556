"""Kill or fail ingest and index at seeded random points, rerun them, and compare with an undisturbed run.

    python -m benchmarks.faults [--points 64] [--storage local s3] [--endpoint http://127.0.0.1:8333]

S3 is moto's server unless --endpoint names another on loopback. Each disturbed run is a process of its own.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from threadpoolctl import threadpool_limits

from benchmarks.measure import save
from sentbank.bank import dedup, sources
from sentbank.bank.errors import SentbankError
from sentbank.bank.ingest import ingest
from sentbank.bank.manifest import latest_manifest
from sentbank.bank.store import Store, blobs_in
from sentbank.bank.verify import verify
from sentbank.bank.workers import InProcess, Workers
from tests.bank.faults import FATAL, SURVIVABLE, Fault, inject
from tests.bank.support import overlapping_corpus, rows

ON_RAY = ("Ray worker killed", "Ray driver killed")
KINDS = (*SURVIVABLE, *FATAL, *ON_RAY)
# Both are used by the driver alone, and give a small corpus several units in every pass.
sources.UNIT_BYTES = 100_000
dedup.PARTITION_KEYS = 2000


def run_job(job: str, store: Store, scratch: Path, workers: Workers) -> None:
    if job == "ingest":
        ingest(store, [str(scratch / "corpus")], workers)
    else:
        from sentbank.index.build import build_index
        from sentbank.retrieve.shards import in_process
        from sentbank.retrieve.tuning import tune

        # One thread, as in a Ray actor: BLAS rounds differently with more, and the files are compared bit for bit.
        with threadpool_limits(1):
            build_index(store, workers, partial(tune, in_process), encoder=f"static:{scratch}/model", shards=3)


def outcome(store: Store) -> tuple[object, ...]:
    """Sentences with their ids and origins, and the checksums of the index's files."""
    manifest = latest_manifest(store)
    index = sorted(blob.checksum for blob in blobs_in(manifest.index))
    return (rows(store), index) if manifest.version else ()


class Counting(InProcess):
    units = 0

    def map(self, function, units, *, gpu=False):
        self.units += len(units)
        return super().map(function, units)


def kill_after_unit(marker: Path, victim: int | None, function, job):
    """Dies after the chosen unit's work, before its result is returned. No victim means this worker."""
    chosen, unit = job
    result = function(unit)
    if chosen and not marker.exists():
        marker.touch()
        os.kill(victim or os.getpid(), signal.SIGKILL)
    return result


def disturbed_run(job: str, url: str, scratch: Path, kind: str, at: int) -> None:
    marker = scratch / "struck"
    if kind not in ON_RAY:
        with suppress(OSError, SentbankError), inject(fault := Fault(kind, at)):
            run_job(job, Store(url), scratch, InProcess())
        if fault.struck:
            marker.touch()
        return

    from sentbank.bank.actors import RayWorkers
    from sentbank.cluster import connect

    class Killing(RayWorkers):
        units = 0

        def map(self, function, units, *, gpu=False):
            jobs = [(self.units + position == at, unit) for position, unit in enumerate(units)]
            self.units += len(units)
            victim = os.getpid() if kind == "Ray driver killed" else None
            return super().map(partial(kill_after_unit, marker, victim, function), jobs)

    with Killing(connect) as workers:
        run_job(job, Store(url), scratch, workers)


def trials(job: str, root: str, scratch: Path, points: int, rng: random.Random) -> list[tuple[str, bool]]:
    def fresh(name: str) -> Store:
        store = Store(f"{root}/{job}-{name}")
        if job == "index":
            run_job("ingest", store, scratch, InProcess())
        return store

    # A first run fills this machine's cache, and so has more units than the disturbed runs will.
    run_job(job, fresh("first"), scratch, InProcess())
    store, writes, workers = fresh("clean"), Fault("none", at=-1), Counting()
    before = outcome(store)
    with inject(writes):
        run_job(job, store, scratch, workers)
    clean, results = outcome(store), []
    for number in range(points):
        kind, store = KINDS[number % len(KINDS)], fresh(str(number))
        at = rng.randrange(workers.units if kind in ON_RAY else writes.writes)
        (scratch / "struck").unlink(missing_ok=True)
        arguments = json.dumps([job, store.url, str(scratch), kind, at])
        child = subprocess.run([sys.executable, "-m", "benchmarks.faults", "--disturbed", arguments], check=False)
        struck = child.returncode == -signal.SIGKILL or (child.returncode == 0 and (scratch / "struck").exists())
        whole = outcome(store) in (before, clean)
        # The rerun has one worker, where a disturbed run on Ray had several.
        run_job(job, store, scratch, InProcess())
        equal = struck and whole and outcome(store) == clean and verify(store, InProcess()).ok
        print(
            f"{store.url}: {kind} at {at}: {'equal' if equal else 'DIFFERENT' if struck else 'NEVER STRUCK'}",
            file=sys.stderr,
        )
        results.append((kind, equal))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=64, help="in all")
    parser.add_argument("--jobs", nargs="+", choices=["ingest", "index"], default=["ingest", "index"])
    parser.add_argument("--storage", nargs="+", choices=["local", "s3"], default=["local", "s3"])
    parser.add_argument("--endpoint")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--name", default="faults", help="of the file in benchmarks/results")
    parser.add_argument("--disturbed", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.disturbed:
        job, url, scratch, kind, at = args.disturbed
        return disturbed_run(job, url, Path(scratch), kind, at)

    from tests.conftest import tiny_bert
    from tests.s3_server import s3_bucket, s3_server

    rng, results = random.Random(args.seed), {}
    share = args.points // len(args.jobs) // len(args.storage)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        overlapping_corpus(scratch / "corpus", files=4, size=3000)
        # What is compared is the files, not the quality of the vectors, so the tests' random model will do.
        tiny_bert.__wrapped__(SimpleNamespace(mktemp=lambda name: scratch / "model"))
        for storage in args.storage:
            server = s3_bucket(args.endpoint) if args.endpoint else s3_server()
            root = stack.enter_context(server) if storage == "s3" else str(scratch)
            for job in args.jobs:
                found = trials(job, root, scratch, share, rng)
                kinds = Counter(kind for kind, _ in found)
                results[f"{job}, {storage}"] = {"points": share, "equal": sum(ok for _, ok in found), "kinds": kinds}
    save(args.name, {"seed": args.seed, **results})
    return sys.exit(any(result["equal"] < result["points"] for result in results.values()))


if __name__ == "__main__":
    main()

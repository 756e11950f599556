"""Several runs at once: each seed of each is a Ray Train job, and as many run as the cluster has room for."""

import os
import sys
from collections import deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import redirect_stdout
from typing import NamedTuple

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.usage import Usage, measuring
from sentbank.train.crews import Capacity, Crew
from sentbank.train.job import Job, capacity_now
from sentbank.train.pipeline import Run
from sentbank.train.plan import Plan

_POLL_SECONDS = 2
# Each job keeps four processes, about 1 GB, on the driver's machine.
_MOST_JOBS = min(12, max(2, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 31))


class _Started(NamedTuple):
    task: str
    title: str
    crew: Crew
    job: Job


def train_side_by_side(
    runs: Mapping[str, Run], plans: Mapping[str, list[Plan]], failures: dict[str, Exception]
) -> list[Usage]:
    """Ray must be connected. `plans` are each task's unfinished seeds. A task that fails is put in `failures`."""
    waiting: deque[tuple[str, Plan]] = deque()
    for task in plans:
        try:
            capacity_now().crew(runs[task].settings.workers)
        except SentbankError as error:
            failures[task] = error
        else:
            runs[task].begin()
            waiting.extend((task, plan) for plan in plans[task])
    usage: list[Usage] = []
    running: dict[Future[Usage], _Started] = {}
    # Each job redirects it too, and would otherwise put stdout back while others were running.
    with redirect_stdout(sys.stderr), ThreadPoolExecutor(_MOST_JOBS) as threads:
        try:
            while waiting or running:
                capacity, jobs = capacity_now(), min(_MOST_JOBS, len(waiting) + len(running))
                while waiting and len(running) < _MOST_JOBS and (sum(capacity.possible) or not running):
                    task, plan = waiting[0]
                    crew = capacity.crew_for_now(plan.settings.workers, jobs)
                    if running and not _all_fit(capacity, [crew, *(other.crew for other in running.values())]):
                        break
                    waiting.popleft()
                    title = f"{task}, seed {plan.settings.seed}"
                    job = Job(runs[task].work([plan]), plan.settings.workers, jobs, f"{title}: ")
                    running[threads.submit(_measured, job, title)] = _Started(task, title, crew, job)
                for ended in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    task, title, *_ = running.pop(ended)
                    try:
                        usage.append(ended.result())
                        notice(f"{title}: trained.")
                    except Exception as error:
                        failures[task] = error
                        notice(f"{title}: failed. {error}")
        finally:
            for started in running.values():
                started.job.stop()
    return usage


def _all_fit(capacity: Capacity, crews: list[Crew]) -> bool:
    return sum(1 / max(1, capacity.room_for(crew)) for crew in crews) < 1.001


def _measured(job: Job, title: str) -> Usage:
    with measuring(f"train {title}") as usage:
        job.run()
    return usage

"""Several runs at once: each seed of each is a Ray Train job, and as many run as the cluster has room for."""

import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from sentbank.bank.progress import notice
from sentbank.bank.usage import Usage, measuring
from sentbank.train.job import cluster_now, run_job
from sentbank.train.pipeline import Run
from sentbank.train.plan import Plan

_POLL_SECONDS = 2


class _Job(NamedTuple):
    task: str
    run: Run
    plan: Plan

    @property
    def title(self) -> str:
        return f"{self.task}, seed {self.plan.settings.seed}"


class Outcome(NamedTuple):
    usage: list[Usage]
    failures: dict[str, Exception]  # By task. One that fails does not stop the others.


def train_side_by_side(runs: Mapping[str, Run], plans: Mapping[str, list[Plan]]) -> Outcome:
    """Ray must be connected. `plans` are the unfinished seeds of each run."""
    waiting = deque(_Job(task, runs[task], plan) for task in plans for plan in plans[task])
    for task in plans:
        cluster_now().crew(runs[task].settings.workers)
    for task in plans:
        runs[task].begin()
    outcome, ended = Outcome([], {}), SimpleQueue[tuple[_Job, Usage, Exception | None]]()
    shares: dict[str, float] = {}  # Of the cluster, by running job.
    # Each job does the same, and would otherwise put stdout back while others were running.
    with redirect_stdout(sys.stderr):
        while waiting or shares:
            cluster, jobs = cluster_now(), len(waiting) + len(shares)
            while waiting:
                workers = min(waiting[0].run.settings.workers or 0, sum(cluster.possible)) or None
                share = 1 / cluster.room_for(cluster.crew(workers, jobs)) if sum(cluster.possible) else 1
                if shares and sum(shares.values()) + share > 1.001:
                    break
                job = waiting.popleft()
                shares[job.title] = share
                threading.Thread(target=_train, args=(job, jobs, ended), daemon=True).start()
            with suppress(Empty):
                job, usage, error = ended.get(timeout=_POLL_SECONDS)
                del shares[job.title]
                outcome.usage.append(usage)
                if error:
                    outcome.failures[job.task] = error
                notice(f"{job.title}: {f'failed. {error}' if error else 'trained.'}")
    return outcome


def _train(job: _Job, jobs: int, ended: SimpleQueue[tuple[_Job, Usage, Exception | None]]) -> None:
    failure = None
    with measuring(f"train {job.title}") as usage:
        try:
            run_job(job.run.work([job.plan]), job.run.settings.workers, among=jobs, label=f"{job.title}: ")
        except Exception as error:
            failure = error
    ended.put((job, usage, failure))

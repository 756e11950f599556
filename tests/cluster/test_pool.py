"""The pool of actors, and what it measures."""

import os
import signal
import time

import pytest

from sentbank.bank.actors import RayWorkers
from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Record, Store
from sentbank.bank.usage import Step, measuring
from sentbank.bank.workers import InProcess, map_resumably


@pytest.fixture
def workers(ray_started):
    with RayWorkers(lambda: None, limit=1) as workers:
        yield workers


def test_a_unit_that_kills_every_actor_is_an_error(workers, monkeypatch):
    monkeypatch.setattr("sentbank.bank.actors._RETRIES", 1)
    with pytest.raises(SentbankError, match="kept dying"):
        list(workers.map(os._exit, [1]))


def test_a_cluster_without_cpus_says_so_unless_it_can_grow(workers, monkeypatch):
    monkeypatch.setattr("sentbank.bank.nodes.present", lambda resource: [0])
    with pytest.raises(SentbankError, match="no CPU to give"):
        list(workers.map(abs, [-1]))
    monkeypatch.setenv("SENTBANK_NODE_GROUPS", "8 cpus")
    with pytest.raises(SentbankError, match="SENTBANK_NODE_GROUPS should list"):
        workers.width()
    monkeypatch.setenv("SENTBANK_NODE_GROUPS", '[{"nodes": 3, "cpus": 4}, {"nodes": 2, "cpus": 8, "gpus": 1}]')
    unlimited = RayWorkers(lambda: None)
    assert (unlimited.width(), unlimited.width(gpu=True)) == (12, 2)


def test_the_pool_reports_its_queue_and_what_its_workers_did(workers):
    with measuring("stage") as usage, progress_bar("Sleeping 1/2", 5, "naps") as bar:
        for _ in workers.map(time.sleep, [0.01] * 5):
            bar.update()
    [step] = [step for step in usage.steps if step.name == "Sleeping"]
    assert (step.done, step.unit, step.deepest_queue, step.workers) == (5, "naps", 5, 1)
    assert step.computing < 0.05 <= step.busy <= step.held
    assert "Bottleneck: sleeping" in str(usage)


def test_work_of_an_earlier_run_is_not_throughput(tmp_path):
    def done(units):
        with measuring("stage") as usage, progress_bar("Step", len(units), "units") as bar:
            count = {"on_done": lambda *_: bar.update()}
            map_resumably(InProcess(), Store(tmp_path), "work", lambda _: Record(), units, Record, **count)
        return usage.steps[-1].done

    assert (done([1, 2]), done([1, 2, 3])) == (2, 1)


@pytest.mark.parametrize(
    ("measured", "advice"),
    [
        ({"on_gpus": True, "busy": 4, "computing": 1}, "GPUs were idle for 60% of it. Add CPUs"),
        ({"on_gpus": True, "busy": 9, "computing": 1}, "more GPUs would shorten"),
        ({"busy": 9, "computing": 3}, "on storage"),
        ({"busy": 9, "computing": 9}, "more CPUs would shorten"),
    ],
)
def test_a_slow_step_is_given_its_cause(measured, advice):
    assert advice in Step("Encoding", seconds=5, workers=2, deepest_queue=9, held=10, **measured).diagnosis


def test_idle_actors_that_died_together_do_not_use_up_a_units_tries(ray_started, monkeypatch):
    monkeypatch.setattr("sentbank.bank.actors._RETRIES", 1)

    def kill_both_once(unit):
        if unit["victims"] and os.getpid() in unit["victims"]:
            for pid in sorted(unit["victims"], key=os.getpid().__eq__):
                os.kill(pid, signal.SIGKILL)
        return os.getpid()

    with RayWorkers(lambda: None, limit=2) as workers:
        victims = set()
        while len(victims) < 2:
            victims |= {pid for _, pid in workers.map(kill_both_once, [{"victims": ()}] * 50)}
        [(_, survivor)] = workers.map(kill_both_once, [{"victims": victims}])
    assert survivor not in victims

"""Real Ray Train jobs."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

from sentbank.bank.errors import SentbankError
from sentbank.cluster import connect
from sentbank.train import pipeline
from sentbank.train.crews import Capacity
from sentbank.train.pipeline import on_ray, self_train
from sentbank.train.retrieval import Bank
from tests.service.support import until

ON_RAY = partial(on_ray, connect)


@pytest.fixture
def job(ray_started):
    from sentbank.train import job

    return job


def test_one_worker_trains_a_student_and_reports_on_stderr_only(job, make_settings, find_candidates, tmp_path, capfd):
    on_interrupt = signal.getsignal(signal.SIGINT)
    result = self_train(make_settings(), tmp_path, Bank(find_candidates, ""), ON_RAY)
    assert result.student.accuracy > 0.9
    assert json.loads((tmp_path / "metrics.json").read_text())["student"]["accuracy"] == result.student.accuracy
    out, err = capfd.readouterr()
    assert out == ""
    assert "Loading the teacher" in err
    assert not any(noise in err for noise in ("pid=", "WARNING", "INFO", "[transformers]"))
    assert signal.getsignal(signal.SIGINT) == on_interrupt


def test_two_workers_survive_a_kill_without_repeating_a_stage_or_a_step(
    job, make_settings, tiny_teacher, find_candidates, tmp_path, monkeypatch, capfd
):
    log, killed, work = tmp_path / "log", tmp_path / "killed", pipeline._work

    def work_and_die_once(plans, run, folders, team):
        from sentbank.train.checkpoints import Checkpoints

        commit, save = run.commit, Checkpoints.save

        def logged_commit(stage, *rest):
            with log.open("a") as file:
                print(stage.partition("-")[0], file=file)
            commit(stage, *rest)

        def save_and_die(self, groups, notes):
            save(self, groups, notes)
            if notes["steps"] == 7:
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        run.commit, Checkpoints.save = logged_commit, save_and_die
        Checkpoints.is_due = property(lambda self: "student-" in self._path and not killed.exists())
        work(plans, run, folders, team)

    monkeypatch.setattr(pipeline, "_work", work_and_die_once)
    settings = make_settings(workers=2, teacher=f"{tiny_teacher},finetune:{tiny_teacher}")
    result = self_train(settings, tmp_path / "out", Bank(find_candidates, ""), ON_RAY)
    assert "Resuming at step 7 of" in capfd.readouterr().err
    assert not list(tmp_path.glob("out/stages/*/checkpoints"))
    assert log.read_text().split() == ["baseline", "teacher", "labelling", "student"]
    assert result.student.accuracy > 0.9
    assert pq.read_table(tmp_path / "out/pseudo_labels.parquet").num_rows == result.counts.kept > 100


def test_two_workers_compute_what_one_does_and_listen_on_loopback_only(job, tmp_path):
    def work(team):
        import psutil  # Ray brings its own.
        import torch

        from sentbank.train.batches import Ragged
        from sentbank.train.loop import Schedule, fit, infer
        from sentbank.train.team import Team

        class Vectors:
            values = torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
            lengths = np.array([700, 600, 500, 3, 2, 1, 900])
            outputs = Ragged(np.ones(7, int))

            def batch(self, rows):
                return {"input": self.values[rows]}

        def trained(team):
            torch.manual_seed(0)
            module = torch.nn.Linear(4, 2)
            targets = np.eye(2, dtype=np.float32)[[0, 1, 1, 0, 1, 0, 0]]
            # Batches of three and two are uneven; a batch of one leaves a worker with nothing.
            for size in (3, 1):
                fit(module, Vectors(), targets, Schedule(learning_rate=0.1, epochs=2, batch_size=size, seed=0), team)
            return infer(module, Vectors(), team)

        Team.half_precision = lambda self: None
        sockets = psutil.Process().net_connections()
        listening = [socket.laddr.ip for socket in sockets if socket.status == "LISTEN"]
        np.savez(tmp_path / str(team.rank), together=trained(team), alone=trained(Team()), listening=listening)

    job.Job(work, 2).run()
    for rank in (0, 1):
        found = np.load(tmp_path / f"{rank}.npz")
        np.testing.assert_allclose(found["together"], found["alone"], atol=1e-4)
        assert {address.removeprefix("::ffff:") for address in found["listening"]} == {"127.0.0.1"}


def test_a_worker_that_cannot_see_the_folder_says_so(job, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_RESTARTS", 0)
    unclaimed = pipeline.RunFolder(tmp_path)
    with pytest.raises(SentbankError, match=r"^A training worker cannot see .* all nodes share"):
        job.Job(partial(pipeline._work, None, unclaimed, None), 1).run()


@pytest.mark.parametrize(
    ("capacity", "asked", "jobs", "crew", "at_once"),
    [
        (Capacity("CPU", [2], [2]), None, 1, (1, "CPU", 2), 1),
        (Capacity("CPU", [2], [2]), 2, 1, (2, "CPU", 1), 1),
        (Capacity("CPU", [2], [2]), None, 5, (1, "CPU", 1), 2),
        (Capacity("CPU", [0, 8, 8], [0, 8, 8]), 3, 1, (3, "CPU", 4), 1),
        (Capacity("CPU", [0], [16] * 4), None, 6, (1, "CPU", 8), 8),
        (Capacity("GPU", [0, 4], [0, 4]), None, 1, (4, "GPU", 1), 1),
        (Capacity("GPU", [0, 4], [0, 4]), None, 2, (2, "GPU", 1), 2),
        (Capacity("GPU", [0], [4] * 8), None, 1, (4, "GPU", 1), 8),
    ],
)
def test_workers_fit_the_nodes(capacity, asked, jobs, crew, at_once):
    assert capacity.crew(asked, jobs) == crew
    assert capacity.room_for(capacity.crew(asked, jobs)) == at_once


def test_more_workers_than_could_ever_start_is_an_error_not_a_hang(job, make_settings, find_candidates, tmp_path):
    with pytest.raises(SentbankError, match="Lower --workers"):
        self_train(make_settings(workers=100_000), tmp_path / "out", Bank(find_candidates, ""), ON_RAY)
    assert not (tmp_path / "out").exists()


def test_a_job_can_be_stopped_from_another_thread(job, tmp_path):
    def work(team):
        (tmp_path / "started").touch()
        time.sleep(600)

    running = job.Job(work, 1)
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(running.run)
        until((tmp_path / "started").exists)
        running.stop()
        assert ended.result(60) is None

"""Runs deploy/slurm.sbatch against the programs in stand_ins/, so neither Slurm nor Ray is started."""

import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from ray._common.utils import get_ray_address_file

from tests.deploy.support import DEPLOY, parse_ray_start, program

SCRIPT = DEPLOY / "slurm.sbatch"
STAND_INS = Path(__file__).parent / "stand_ins"


@dataclass
class Job:
    status: int
    log: str
    folder: Path

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def calls(self, *start):
        """The further arguments of each call that starts with these words."""
        calls = (line.split("\t") for line in self.lines("calls"))
        return [call[len(start) :] for call in calls if tuple(call[: len(start)]) == start]

    def left_behind(self):
        return [*(self.folder / "home").iterdir(), *(self.folder / "scratch").iterdir()]


@pytest.fixture
def run(tmp_path):
    def run(recipe="my recipe.yaml", nodes=3, **variables):
        (tmp_path / "my recipe.yaml").touch()
        (tmp_path / "home").mkdir()
        (tmp_path / "scratch").mkdir()
        environment = {
            "PATH": f"{STAND_INS}:/usr/bin:/bin",
            "HOME": tmp_path / "home",
            "TMPDIR": tmp_path / "scratch",
            "RAY_TMPDIR": tmp_path,
            "STATE": tmp_path,
            "REAL_PYTHON": sys.executable,
            "SLURM_JOB_ID": 7,
            "SLURM_JOB_NUM_NODES": nodes,
            "SLURM_CPUS_ON_NODE": 16,
            "SLURMD_NODENAME": "node1",
            **variables,
        }
        # Workers hold the pipe, so this returns only if the script has stopped them.
        result = subprocess.run(
            ["bash", "-x", SCRIPT, recipe],
            cwd=tmp_path,
            env={name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=15,
        )
        return Job(result.returncode, result.stdout, tmp_path)

    return run


def test_the_script_parses():
    subprocess.run(["bash", "-n", SCRIPT], check=True)


def test_shellcheck_passes():
    subprocess.run([program("shellcheck", needed_in_ci=True), SCRIPT], check=True)


def test_the_recipe_runs_once_every_node_has_joined(run):
    job = run()
    assert job.status == 0, job.log
    head, *workers = map(parse_ray_start, job.calls("ray", "start"))
    assert (head["head"], head["include_dashboard"], head["num_cpus"]) == (True, False, 14)
    assert [worker["address"] for worker in workers] == ["head.invalid:6379"] * 2
    assert "--exclude=node1" in job.calls("srun")[0]
    assert Path(get_ray_address_file(head["temp_dir"])).exists(), "Ray itself writes its address elsewhere."

    assert job.calls("sentbank") == [["run", "my recipe.yaml"]]
    assert len(job.lines("nodes-at-start")) == 3
    assert {"RAY_ADDRESS=head.invalid:6379", "RAY_USAGE_STATS_ENABLED=0"} <= set(job.lines("environment"))
    assert job.calls("ray", "stop")
    assert not job.left_behind()


def test_nodes_share_a_new_private_token_that_no_trace_shows(run):
    job = run(RAY_AUTH_TOKEN="inherited")
    [(mode, permissions, token)] = {tuple(line.split()) for line in job.lines("nodes")}
    assert (mode, permissions, len(token)) == ("token", "600", 64)
    assert token not in "\n".join([job.log, *job.lines("calls"), *job.lines("environment")])
    assert "inherited" not in job.log


def test_one_small_node_is_enough(run):
    job = run(nodes=1, SLURM_CPUS_ON_NODE=2)
    assert job.status == 0, job.log
    assert [parse_ray_start(call)["num_cpus"] for call in job.calls("ray", "start")] == [1]


def test_a_cache_of_your_own_is_used_and_kept(run, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    assert f"SENTBANK_CACHE={cache}" in run(SENTBANK_CACHE=cache).lines("environment")
    assert cache.exists()


@pytest.mark.parametrize(
    ("event", "status"), [({"RUN_STATUS": 3}, 3), ({"HEAD_FAILS": 1}, 1), ({"CANCELLED": 1}, -signal.SIGTERM)]
)
def test_a_failure_is_the_status_of_the_job_and_leaves_no_token(run, event, status):
    job = run(**event)
    assert job.status == status
    assert not job.left_behind()


def test_a_node_that_never_joins_stops_the_job(run):
    job = run(MISSING_WORKERS=2, JOIN_SECONDS=0)
    assert job.status == 1
    assert "Only 1 of 3 nodes joined" in job.log
    assert not job.calls("sentbank")


def test_a_missing_recipe_is_refused_before_anything_starts(run):
    job = run(recipe="absent.yaml")
    assert job.status == 2
    assert not job.calls()

"""Ray's scheduling of GPU work, on a GPU that exists only as a declared resource."""

import json
import subprocess
import sys

from tests import banks

SCRIPT = """
import json, sys, time
from pathlib import Path
import ray
from sentbank import api
from sentbank.bank.actors import RayWorkers
from sentbank.bank.workers import Staged
from sentbank.cluster import connect

bank, folder, model = sys.argv[1:]

def gpus():
    return ray.get_runtime_context().get_assigned_resources().get("GPU", 0)

def feed(unit):
    Path(folder, str(unit)).touch()
    return unit, gpus()

def compute(fed):
    time.sleep(0.05)
    return [fed[1], gpus()], len(list(Path(folder).iterdir())) - fed[0]

def finish(unit, computed):
    return computed[0] + [gpus()], computed[1]

with RayWorkers(connect) as workers:
    results = dict(workers.map(Staged(feed, compute, finish, 1000), range(40), gpu=True))
api.index(bank, encoder=model)
print(json.dumps([results[unit] for unit in range(40)]))
"""


def test_cpu_tasks_feed_a_gpu_actor_and_stay_only_a_little_ahead(tmp_path, bank, tiny_bert, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1, "CPU": 2}')
    (tmp_path / "fed").mkdir()
    command = [sys.executable, "-c", SCRIPT, bank, tmp_path / "fed", tiny_bert]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    assert all(gpus == [0, 1, 0] for gpus, _ in results)
    assert 1 < max(ahead for _, ahead in results) <= 4
    assert banks.recall(bank, banks.sentences(40, seed=99), 10) >= 0.9

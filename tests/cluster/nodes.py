"""A Ray cluster of processes: a head without CPUs, and workers that can be killed and do not see the head's disk.

Use it only in a network namespace that has nothing but loopback.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from sentbank.cluster import confined_environment

DASHBOARD = "http://127.0.0.1:8265"
GCS = "127.0.0.1:6379"
METRICS_PORT = 8080
# By default Ray takes a quarter of a minute to believe that a node has gone.
_QUICK = {"health_check_initial_delay_ms": 5000, "health_check_period_ms": 500, "metrics_report_interval_ms": 1000}

_STORE_BYTES = 256 << 20
# As ray.cluster_utils adds a node, but in a process of its own. `ray start` joins no cluster that is kept to loopback.
_WORKER = f"""
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(RayParams(
    gcs_address={GCS!r}, num_cpus=1, resources={{"TPU": 0}}, object_store_memory={_STORE_BYTES}, node_manager_port=0,
    min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=None, include_log_monitor=False,
    raylet_socket_name=sys.argv[1] + "-raylet", plasma_store_socket_name=sys.argv[1] + "-store",
))
print("Ray runtime started", flush=True)
signal.pause()
"""


class Nodes(AbstractContextManager):
    """`disk` is a folder of which each worker has its own. Every node's cache and temporary files are there."""

    def __init__(self, disk: Path, **environment: str) -> None:
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a loopback-only network namespace"
        self.disk, self.workers, self._numbers = disk, [], count(1)
        disk.mkdir(parents=True, exist_ok=True)
        confined = confined_environment()
        os.environ.update({name: value for name, value in confined.items() if name != "HOME"})
        self._environment = (
            {"HF_HOME": str(Path.home() / ".cache/huggingface")}
            | os.environ
            | confined
            | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "RAY_AUTH_SKIP_METRICS": "1"}
            | {"SENTBANK_CACHE": str(disk / "cache"), "TMPDIR": str(disk), "HF_HUB_OFFLINE": "1", **environment}
        )
        self._temporary = TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        options = ["--head", "--num-cpus=0", f"--temp-dir={self._temporary.name}", "--disable-usage-stats"]
        options += [f"--system-config={json.dumps(_QUICK)}", f"--metrics-export-port={METRICS_PORT}"]
        options += ["--block", '--resources={"TPU": 0}', f"--object-store-memory={_STORE_BYTES}"]
        self._head = self._start(["ray", "start", *options], 0)
        self._wait_until_started(self._head, 0)

    def __exit__(self, *error: object) -> None:
        for node in [*self.workers, self._head]:
            self.kill(node)
        self._temporary.cleanup()

    def add(self, *, wait: bool = False) -> None:
        number = next(self._numbers)
        (own := self.disk.with_name(f"disk-{number}")).mkdir()
        private = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', own, self.disk]
        sockets = f"{self._temporary.name}/{number}"  # Nodes that start together would pick the same names.
        self.workers.append(self._start([*private, sys.executable, "-c", _WORKER, sockets], number))
        if wait:
            self._wait_until_started(self.workers[-1], number)

    def running(self, title: str) -> psutil.Process | None:
        """A worker node that has a process with this title, as Ray gives them."""
        for node in self.workers:
            for process in node.children(recursive=True):
                with suppress(psutil.Error):
                    if " ".join(process.cmdline()).startswith(title):
                        return node
        return None

    def kill(self, node: psutil.Process) -> None:
        """All of its processes at once, as when a machine is taken away."""
        processes = [node, *node.children(recursive=True)] if node.is_running() else []
        for stop in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    stop(process)
        self.workers = [worker for worker in self.workers if worker != node]

    def _start(self, command: list, number: int) -> psutil.Popen:
        with self._log(number).open("w") as log:
            return psutil.Popen(command, env=self._environment, cwd="/", stdout=log, stderr=subprocess.STDOUT)

    def _log(self, number: int) -> Path:
        return self.disk.with_name(f"node-{number}.log")

    def _wait_until_started(self, node: psutil.Popen, number: int) -> None:
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in (log := self._log(number).read_text()):
            assert time.monotonic() < deadline and node.poll() is None, log
            time.sleep(0.1)

import ipaddress
import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, ray, psutil  # Ray is imported first, as a program may do. It brings its own psutil.
from sentbank.bank.actors import RayWorkers
from sentbank.cluster import connect
from ray._private.authentication.authentication_utils import is_token_auth_enabled

with RayWorkers(connect) as workers:
    results = sorted(workers.map(abs, [-3, -2, -1]))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in processes if process.is_running() for socket in process.net_connections()]
hosts = sorted({end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end})
print(json.dumps([results, hosts, is_token_auth_enabled()]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="lists other processes' sockets")
def test_embedded_ray_stays_on_loopback_and_needs_a_token(monkeypatch):
    for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"):
        monkeypatch.delenv(name, raising=False)
    output = subprocess.run([sys.executable, "-c", SCRIPT], check=True, stdout=subprocess.PIPE, text=True).stdout
    results, hosts, needs_token = json.loads(output.splitlines()[-1])
    assert results == [[0, 3], [1, 2], [2, 1]]
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert needs_token

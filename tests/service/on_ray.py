"""The life of one real server. `test_on_ray` runs this as a process, since the client must share its network."""

import ipaddress
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import ray  # noqa: F401  It brings its own psutil.

# isort: split
import psutil

from sentbank import api
from tests import banks
from tests.service.support import TOKEN, Client, steady_load, until

NEW = "who hate the worst boring dull poor soup"


def family(server):
    return [process := psutil.Process(server.pid), *process.children(recursive=True)]


def titled(server, title):
    found = []
    for process in family(server):
        with suppress(psutil.Error):
            found += [process] if re.match(title, " ".join(process.cmdline())) else []
    return found


def listeners(processes):
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            found |= {tuple(socket.laddr) for socket in process.net_connections() if not socket.raddr}
    return found


def check_ports(server, client, host):
    assert len(listeners(titled(server, "ray::ServeReplica"))) >= 2  # Ray's own, and the one that Serve adds.
    for address, port in listeners(family(server)) - {(host, client.port)}:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, (address, port)


def exercise(server, client, bank, host):
    assert Client(client.url).search("cat").status == 401
    assert [row["id"] for row in client.found("cat")] == api.search(bank, "cat")["id"].to_pylist()
    assert client.search("cat", sources=["absent"]).status == 422
    check_ports(server, client, host)

    with steady_load(client):
        titled(server, r"ray::_?(Holder|Shard)")[0].kill()
    with steady_load(client):
        titled(server, "ray::ServeReplica")[0].kill()
    with steady_load(client):
        [old_replica] = titled(server, "ray::ServeReplica")
        best = client.found("cat")[0]["id"]
        api.delete(bank, ids=[best])
        assert best not in [row["id"] for row in client.found("cat")]
        banks.add(bank, bank.parent / "more.txt", [NEW])
        banks.index(bank)
        until(lambda: client.found(NEW, k=1)[0]["text"] == NEW)
        until(lambda: not old_replica.is_running())
    check_ports(server, client, host)


def main(bank, host):
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        command = [sys.executable, "-m", "sentbank", "serve", bank, "--host", host, "--port", "0", "--workers", "1"]
        environment = os.environ | {"SENTBANK_TOKEN": TOKEN, "RAY_TMPDIR": folder}
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            until(lambda: "Serving" in log.read_text() or server.poll() is not None, seconds=180)
            exercise(server, Client(re.search(r"http://\S+", log.read_text())[0], TOKEN), bank, host)
            processes = family(server)
        finally:
            server.terminate()
            server.wait()
            print(log.read_text())
        assert server.returncode == 0
        assert not re.search("Traceback|ray.kill", log.read_text())
        until(lambda: not listeners(processes))
        assert not [file for file in Path(folder).rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])

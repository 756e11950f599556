import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.skipif(sys.platform != "linux", reason="lists other processes' sockets")
def test_the_command_on_ray_serve(bank):
    """In a network namespace with only loopback, where there can be one: a port opened by mistake harms nobody."""
    can_isolate = shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    prefix, host = (ISOLATED, "0.0.0.0") if can_isolate else ([], "127.0.0.1")
    command = [*prefix, sys.executable, "-m", "tests.service.on_ray", bank, host]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

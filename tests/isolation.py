"""Running a module in a network namespace with only loopback, where a port opened by mistake harms nobody."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@cache
def can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


def run_module(module, *arguments, isolated=True):
    command = [*(ISOLATED if isolated else []), sys.executable, "-m", module, *arguments]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

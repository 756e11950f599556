import os
import shutil
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def parse_ray_start(arguments):
    """The options that `ray start` would see. Nothing is started."""
    from ray.scripts.scripts import start

    return start.make_context("start", list(arguments)).params


def program(name, *, needed_in_ci):
    path = shutil.which(name)
    if not path:
        (pytest.fail if needed_in_ci and os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH.")
    return path

"""Stands in for the Ray that the Slurm script imports to count nodes."""

import os
from pathlib import Path


def init(**_):
    assert os.environ["RAY_ADDRESS"], "Without an address, Ray would start another cluster."


def nodes():
    return [{"Alive": True} for _ in Path(os.environ["STATE"], "nodes").read_text().splitlines()]

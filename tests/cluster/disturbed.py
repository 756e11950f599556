"""Submitting a recipe, and taking away a busy node during each of its stages."""

import json
import subprocess
import sys
import time
from pathlib import Path

from sentbank.bank.manifest import latest_manifest, newest_version
from sentbank.bank.store import Blob, Store, blobs_in
from tests.cluster.nodes import Nodes


def submit_and_disturb(nodes: Nodes, recipe: Path, bank: str, out: str) -> dict[str, float]:
    """The second at which each stage lost a node, and that of the end. Another node joins after each loss."""
    store, results = Store(bank), Store(out)

    def has_receipt(folder: Store, path: str, part: str) -> bool:
        return any(part in name and name.endswith(".json") for name in folder.sizes(path))

    stages = {
        "ingest": (lambda: True, "ray::_Worker.run", lambda: newest_version(store) == 0),
        "index": (lambda: has_receipt(store, "work", "index-"), "ray::_Worker.run", lambda: newest_version(store) == 1),
        "retrieve": (lambda: newest_version(store) == 2, "ray::_Holder.call", lambda: not results.names("")),
        "train": (
            lambda: has_receipt(results, "", "baseline-"),
            "ray::RayTrainWorker",
            lambda: not has_receipt(results, "", "metrics"),
        ),
    }
    log, started, seconds = recipe.with_suffix(".log"), time.monotonic(), {}
    command = [sys.executable, "-m", "sentbank", "submit", recipe, "--json"]
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as job:
        for stage, (has_begun, title, is_unfinished) in stages.items():
            while not has_begun():
                assert job.poll() is None, log.read_text()
                time.sleep(0.5)
            while not (node := nodes.running(title)):
                assert job.poll() is None, f"no node was seen at work on {stage}:\n{log.read_text()}"
                time.sleep(0.1)
            nodes.kill(node)
            assert is_unfinished(), f"{stage} was over before a node was killed"
            seconds[stage] = round(time.monotonic() - started)
            nodes.add()
        assert json.loads(job.stdout.read() or "{}").get("status") == "succeeded", log.read_text()
    return seconds | {"end": round(time.monotonic() - started)}


def files(bank: str) -> set[Blob]:
    """Those of its sentences and its index, with their checksums."""
    manifest = latest_manifest(Store(bank))
    return set(blobs_in([manifest.parts, manifest.index]))

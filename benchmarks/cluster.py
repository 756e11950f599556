"""A recipe on three Ray nodes that share only S3, through `submit`, losing a node in each stage; then undisturbed.

    unshare --map-root-user --net sh -c 'ip link set lo up && python -m benchmarks.cluster CORPUS_FILE TASK_FOLDER'

The models must have been downloaded. S3 is moto's server.
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import save
from sentbank import api
from sentbank.bank.store import Store
from tests.cluster.disturbed import files, submit_and_disturb
from tests.cluster.nodes import Nodes
from tests.s3_server import s3_server

_BANK = "ingest: {{sources: {bucket}/corpus}}\nindex: {{encoder: static, shards: 2}}\nbank: {bucket}/{name}\n"
_TASKS = """\
out: {bucket}/runs
tasks:
  task: {{train: train.tsv, test: test.tsv, shots: 20, candidates: 2000, quick-baseline: true, workers: 2}}
"""


def main(corpus: Path, task: Path, folder: Path) -> None:
    for name in ("train.tsv", "test.tsv"):
        shutil.copy(task / name, folder)
    with s3_server() as bucket, Nodes(folder / "disk") as nodes:
        nodes.add()
        nodes.add(wait=True)
        Store(bucket).write(f"corpus/{corpus.name}", corpus.read_bytes())
        (folder / "disturbed.yaml").write_text((_BANK + _TASKS).format(bucket=bucket, name="disturbed"))
        killed = submit_and_disturb(nodes, folder / "disturbed.yaml", f"{bucket}/disturbed", f"{bucket}/runs")
        print((folder / "disturbed.log").read_text(), file=sys.stderr)
        (folder / "calm.yaml").write_text(_BANK.format(bucket=bucket, name="calm"))
        started = time.monotonic()
        assert api.submit(folder / "calm.yaml").status == "succeeded"
        metrics = json.loads(Store(bucket).read("runs/task/metrics.json"))
        results = {
            "sentences": api.info(f"{bucket}/disturbed").sentences,
            "seconds_at_which_a_node_was_killed": killed,
            "undisturbed_bank_seconds": round(time.monotonic() - started),
            "same_files": files(f"{bucket}/disturbed") == files(f"{bucket}/calm"),
            "accuracy": {role: round(metrics[role]["accuracy"], 3) for role in ("baseline", "teacher", "student")},
        }
    save("cluster", results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))

"""The short form of benchmarks/cluster.py, and what else needs several nodes. test_nodes.py runs this in isolation."""

import json
import os
import re
import sys
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.cluster import connect
from tests import banks
from tests.cluster.disturbed import files, submit_and_disturb
from tests.cluster.nodes import DASHBOARD, GCS, METRICS_PORT, Nodes
from tests.s3_server import s3_server
from tests.service.support import TOKEN, Client, until


def write_recipe(folder, bucket, model):
    for part in range(3):
        Store(bucket).write(f"corpus/{part}.txt", "\n".join(banks.sentences(500, seed=part)).encode())
    rows = zip(banks.sentences(60, 5, banks.TOPICS[:2]), ["film"] * 30 + ["pets"] * 30, strict=True)
    (folder / "task.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    (folder / "recipe.yaml").write_text(f"""
        bank: {bucket}/bank
        out: {bucket}/runs
        ingest: {{sources: {bucket}/corpus, lines: true}}
        index: {{encoder: {model}, shards: 2}}
        tasks:
          topics:
            train: task.tsv
            student: {model}
            teacher: {model}
            candidates: 300
            learning-rate: 1e-3
            batch-size: 8
            quick-baseline: true
    """)
    return folder / "recipe.yaml"


def watch_metrics(seen, stop):
    while not stop.wait(1):
        text = urllib.request.urlopen(f"http://127.0.0.1:{METRICS_PORT}/metrics").read().decode()
        seen |= set(re.findall(r'^ray_(sentbank_\w+)\{.*stage="(\w+)', text, re.MULTILINE))


def a_recipe_outlives_a_node_in_each_stage(nodes, folder, bucket, model):
    recipe, seen, stop = write_recipe(folder, bucket, model), set(), threading.Event()
    threading.Thread(target=watch_metrics, args=(seen, stop), daemon=True).start()
    print(submit_and_disturb(nodes, recipe, f"{bucket}/bank", f"{bucket}/runs"))
    stop.set()
    # On a path that every node sees, as under NFS.
    api.ingest(folder / "calm", f"{bucket}/corpus", lines=True, address=GCS)
    api.index(folder / "calm", encoder=model, shards=2, address=GCS)
    assert not (differing := files(f"{bucket}/bank") ^ files(folder / "calm")), differing
    assert json.loads(Store(bucket).read("runs/topics/metrics.json"))["student"]["accuracy"] > 0.8

    log = recipe.with_suffix(".log").read_text()
    assert log.count("Running entrypoint") == log.count("report.html") == 1, log
    assert log.count("Bottleneck:") == 4 and os.environ["RAY_AUTH_TOKEN"] not in log, log
    wanted = ("throughput", "queue_depth", "gpu_idle_seconds")
    assert seen >= {(f"sentbank_{name}", stage) for name in wanted for stage in ("ingest", "index", "train")}, seen


def a_job_can_be_asked_about_and_stopped(folder):
    job = api.submit(folder / "recipe.yaml", detach=True)
    assert api.submit(status=job.id, address=DASHBOARD).status in ("pending", "running")
    api.submit(stop=job.id)
    until(lambda: api.submit(status=job.id).status == "stopped")
    with pytest.raises(SentbankError, match="has no job 'nothing'"):
        api.submit(follow="nothing")


def a_path_that_workers_cannot_see_is_refused(nodes, folder, bucket):
    (nodes.disk / "corpus.txt").write_text("the cat\nthe dog\n")
    for bank, source in ((nodes.disk / "bank", f"{bucket}/corpus"), (f"{bucket}/other", nodes.disk / "corpus.txt")):
        with pytest.raises(SentbankError, match=r"disk/(bank|corpus.txt) is on one machine's disk"):
            api.ingest(bank, source, lines=True, address=GCS)
    with pytest.raises(SentbankError, match="one machine's disk"):
        api.search((folder / "calm").rename(nodes.disk / "calm"), "the cat", address=GCS)
    # Wherever the searcher lands, its shards go to a worker.
    service = api.open_service(nodes.disk / "calm", port=0, address=GCS)
    with pytest.raises(SentbankError, match="one machine's disk"), service:
        pass


def the_serve_application_answers_through_the_proxy(bucket):
    from ray import serve

    from sentbank.ray_service import Arguments, application

    connect(GCS)
    serve.run(application(Arguments(bank=f"{bucket}/bank")))
    text, caller, stranger = banks.sentences(500, seed=0)[3], Client("x:8000", TOKEN), Client("x:8000")
    assert caller.found(text, k=1)[0]["text"] == text
    assert (stranger.search(text).status, stranger.ask("/health").status) == (401, 200)
    assert stranger.ask("/").headers["X-Content-Type-Options"] == "nosniff"


@contextmanager
def leaving_ray():
    """Before the nodes stop, or this process would wait a minute for them and then abort."""
    try:
        yield
    finally:
        if ray := sys.modules.get("ray"):
            ray.shutdown()


def main(folder, model):
    with s3_server() as bucket, Nodes(folder / "disk", SENTBANK_TOKEN=TOKEN) as nodes, leaving_ray():
        nodes.add()
        nodes.add(wait=True)
        a_recipe_outlives_a_node_in_each_stage(nodes, folder, bucket, model)
        a_job_can_be_asked_about_and_stopped(folder)
        a_path_that_workers_cannot_see_is_refused(nodes, folder, bucket)
        the_serve_application_answers_through_the_proxy(bucket)


if __name__ == "__main__":
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # Short, since sockets are made under it.
        main(Path(scratch), sys.argv[1])

"""Every command, from a shell and from Python, on a small and a large input, beside a peer or a floor.

    apt-get download fortunes dict-gcide dict-wn linux-doc-6.12 && for deb in *.deb; do dpkg -x $deb DEBIAN; done
    unshare --map-root-user --net sh -c 'ip link set lo up && python -m benchmarks.commands DEBIAN TASKS WORK'

"shell" times whole processes. "python" times calls in a program that has made all of them once, on the small input.
The models must have been downloaded. Recorded runs are not repeated.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import command_peers
from benchmarks.command_peers import CANDIDATES, QUERY
from benchmarks.measure import record, recorded
from sentbank import api
from tests.cluster.nodes import DASHBOARD, Nodes

_FLAGS = {"k": "-k", "sources": "--source"}
_TRAINING = {"small": {"shots": 20, "candidates": 1000}, "large": {"quick_baseline": True}}
_QUICK_SECONDS, _REPEATS = 3, 3


class Case(NamedTuple):
    command: str
    arguments: tuple
    options: dict
    peer: str | None = None
    repeatable: bool = True


def cases(size: str) -> dict[str, Case]:
    training = {"train": "train.tsv", "test": "test.tsv", "out": "runs/task", **_TRAINING[size]}
    one_source = str(sorted(Path("corpus").rglob("*.txt"))[1])
    to_parquet, task = {"out": "out.parquet"}, {"train": "train.tsv", "k": CANDIDATES}
    return {
        "plan": Case("plan", ("corpus",), {"encoder": "static"}, "plan"),
        "ingest": Case("ingest", ("bank", "corpus"), {}, "ingest", False),
        "index": Case("index", ("bank",), {"encoder": "static"}, "index", False),
        "info": Case("info", ("bank",), {}, "manifest"),
        "search, one query": Case("search", ("bank", QUERY), {}, "search_one"),
        "search, a file": Case("search", ("bank",), {"queries": "texts.txt", **to_parquet}, "search_many"),
        "retrieve": Case("retrieve", ("bank",), task | to_parquet, "retrieve"),
        "serve, to the first answer": Case("serve", ("bank",), {"port": 8123}, "serve", False),
        "encode": Case("encode", ("texts.txt",), {"out": "out.npy"}, "encode"),
        "train": Case("train", ("bank",), training, None, False),
        "run, with nothing left to do": Case("run", ("recipe.yaml",), {}, "manifest"),
        "predict": Case("predict", ("runs/task/model", "texts.txt"), to_parquet, "predict"),
        "export-model": Case("export_model", ("runs/task/model",), {"out": "out.onnx"}, "export_model", False),
        "tune-encoder": Case(
            "tune_encoder", ("pairs.tsv",), {"out": "tuned", "loss": "ranking"}, "tune_encoder", False
        ),
        "export": Case("export", ("bank",), to_parquet, "export"),
        "export-index": Case("export_index", ("bank",), {"out": "out.faiss"}, "export_index"),
        "verify": Case("verify", ("bank",), {}, "verify"),
        "delete": Case("delete", ("bank",), {"sources": one_source}, "delete", False),
        "compact": Case("compact", ("bank",), {}, "compact", False),
    }


def write_inputs(debian: Path, tasks: Path, size: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (corpus := folder / "corpus").mkdir(parents=True)
    if size == "small":
        for index in (debian / "usr/share/games/fortunes").glob("*.dat"):
            (corpus / f"{index.stem}.txt").write_bytes(index.with_suffix("").read_bytes().replace(b"\n%\n", b"\n\n"))
    else:
        shutil.copytree(debian / "usr/share/doc/linux-doc-6.12/html/_sources", corpus / "linux")
        for book in (debian / "usr/share/dictd").glob("*.dz"):
            (corpus / f"{book.name}.txt").write_bytes(gzip.decompress(book.read_bytes()))
    task, texts = ("restaurant", "laptop/dev.tsv") if size == "small" else ("camera", "movie1/train.tsv")
    for name in ("train.tsv", "test.tsv"):
        shutil.copyfile(tasks / "yu_jiang" / task / name, folder / name)
    rows = [row.split("\t") for row in (tasks / "yu_jiang" / texts).read_text().splitlines()[1:]]
    (folder / "texts.txt").write_text("".join(f"{row[0]}\n" for row in rows))
    pairs = (tasks / "sts/dev.tsv").read_text().splitlines()[: 129 if size == "small" else None]
    (folder / "pairs.tsv").write_text("".join("\t".join(row.split("\t")[:2]) + "\n" for row in pairs))
    training = {"train": "train.tsv", "test": "test.tsv", **_TRAINING[size]}
    recipe = {"bank": "bank", "out": "runs", "ingest": {"sources": "corpus"}, "index": {"encoder": "static"}}
    (folder / "recipe.yaml").write_text(json.dumps(recipe | {"tasks": {"task": training}}))


def first_answer(port: int) -> None:
    body, headers = json.dumps({"queries": [QUERY]}).encode(), {"Content-Type": "application/json"}
    while True:
        try:
            urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/search", body, headers)).read()
            return
        except OSError:
            time.sleep(0.02)


def seconds(work: Callable[[], object], *, repeatable: bool = False) -> float:
    """The least of a few tries, if it is quick."""
    started = time.perf_counter()
    work()
    first = time.perf_counter() - started
    again = [seconds(work) for _ in range(_REPEATS - 1)] if repeatable and first < _QUICK_SECONDS else []
    return round(min([first, *again]), 4)


def shell(*command: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True, stdout=subprocess.DEVNULL)


def from_shell(case: Case) -> float:
    command = ["sentbank", case.command.replace("_", "-"), *case.arguments]
    for name, value in case.options.items():
        command += [_FLAGS.get(name, f"--{name.replace('_', '-')}"), *([] if value is True else [str(value)])]
    if case.command != "serve":
        return seconds(partial(shell, *command), repeatable=case.repeatable)
    with subprocess.Popen([sys.executable, "-m", *command]) as server:
        taken = seconds(partial(first_answer, case.options["port"]))
        server.terminate()
    return taken


def from_python(case: Case) -> float:
    if case.command != "serve":
        return seconds(partial(getattr(api, case.command), *case.arguments, **case.options), repeatable=case.repeatable)
    started = time.perf_counter()
    with api.open_service(*case.arguments, **case.options):
        first_answer(case.options["port"])
        return round(time.perf_counter() - started, 4)


def time_all(interface: str, size: str, skipped: list[str]) -> dict:
    times = {}
    for title, case in cases(size).items():
        if case.command in skipped:
            continue
        ours = (from_shell if interface == "shell" else from_python)(case)
        if case.peer is None:  # This floor shows only what surrounds the stages of training.
            theirs = round(sum(json.loads(Path("runs/task/metrics.json").read_text())["seconds"].values()), 1)
        elif interface == "shell":
            theirs = seconds(partial(shell, "benchmarks.command_peers", case.peer), repeatable=True)
        else:
            theirs = seconds(getattr(command_peers, case.peer), repeatable=True)
        times[title] = {"sentbank": ours, "peer": theirs}
        print(interface, size, title, ours, theirs, flush=True)
    return {"sentences": api.info("bank").sentences, "seconds": times}


@contextmanager
def cluster(work: Path):
    shutil.rmtree(work, ignore_errors=True)
    with Nodes(work / "disk") as nodes:
        nodes.add(wait=True)
        yield


def time_submit(work: Path, size: str) -> dict:
    """A recipe with nothing to do, beside a job that only reads the manifest."""
    from ray.job_submission import JobStatus, JobSubmissionClient

    folder = work / f"shell-{size}"
    (recipe := folder / "submitted.yaml").write_text(json.dumps({"bank": str(folder / "bank")}))

    def floor() -> None:
        client = JobSubmissionClient(DASHBOARD)
        job = client.submit_job(entrypoint=f"cd {folder} && python -m benchmarks.command_peers manifest")
        while not (status := client.get_job_status(job)).is_terminal():
            time.sleep(0.02)
        assert status == JobStatus.SUCCEEDED

    floor()
    return {
        "shell": seconds(partial(shell, "sentbank", "submit", recipe)),
        "python": seconds(partial(api.submit, recipe)),
        "peer": seconds(floor),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("debian", "tasks", "work"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--skip", nargs="*", default=[], help="commands to leave out")
    args = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", PYTHONPATH=str(Path(__file__).parents[1]))

    def run(interface: str, size: str, name: str) -> dict:
        write_inputs(args.debian, args.tasks, size, args.work / name)
        with chdir(args.work / name):
            return time_all(interface, size, args.skip)

    for size in _TRAINING:
        if f"shell, {size}" not in recorded("commands"):
            record("commands", f"shell, {size}", run("shell", size, f"shell-{size}"))
    if "submit" not in [*recorded("commands"), *args.skip]:
        with cluster(args.work / "nodes"):
            record("commands", "submit", {size: time_submit(args.work, size) for size in _TRAINING})
    if "python" not in args.skip and (sizes := [s for s in _TRAINING if f"python, {s}" not in recorded("commands")]):
        run("python", "small", "warming-up")
        for size in sizes:
            record("commands", f"python, {size}", run("python", size, f"python-{size}"))


if __name__ == "__main__":
    main()

import inspect
import json
import signal
import subprocess
import sys
from importlib import metadata

import numpy as np
import pyarrow.parquet as pq
import pytest
from transformers import pipeline

from sentbank import api, cli
from sentbank.bank.store import Store
from sentbank.train.pretrained import find_model
from sentbank.train.settings import TrainSettings
from tests import banks


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process and returns its stdout. A failure's SystemExit carries the message."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sentbank", *map(str, arguments)])
        try:
            cli.main()
        except SystemExit as stop:
            if stop.code:
                raise
        return capsys.readouterr().out

    return run


def write_task(file, count, seed):
    texts = banks.sentences(count, seed, banks.TOPICS[:2])
    rows = [f"{text}\t{'film' if row < count / 2 else 'pets'}\n" for row, text in enumerate(texts)]
    file.write_text("text\tlabel\n" + "".join(rows))


def test_the_main_job_beside_the_users_own_modules(run, ray_started, tiny_bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "index", "bank", "retrieve"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    texts = banks.sentences(1500, seed=0)
    (tmp_path / "corpus.txt").write_text("\n".join(texts + texts[:10]))
    write_task(tmp_path / "train.tsv", 40, seed=1)
    write_task(tmp_path / "test.tsv", 30, seed=2)

    run("ingest", "b", "corpus.txt", "--lines")
    run("index", "b", "--encoder", tiny_bert, "--shards", 2)
    assert json.loads(run("info", "b", "--json"))["sentences"] == 1500
    assert json.loads(run("search", "b", texts[5], "-k", 1, "--json"))[0]["text"] == texts[5]
    assert run("search", "b", texts[5], "-k", 1).splitlines()[1].split("\t")[-1] == texts[5]
    run("export", "b", "--out", "all.parquet")
    assert pq.read_table("all.parquet")["text"].to_pylist() == texts
    run("encode", "corpus.txt", "--bank", "b", "--out", "vectors.npy")
    np.testing.assert_allclose(np.load("vectors.npy"), api.encode("corpus.txt", encoder=tiny_bert), atol=1e-6)
    run("retrieve", "b", "--train", "train.tsv", "-k", 100, "--out", "candidates.parquet")
    assert len(pq.read_table("candidates.parquet")) == 100

    models = ["--teacher", tiny_bert, "--student", tiny_bert, "--candidates", 100]
    printed = run("train", "b", "--train", "train.tsv", "--test", "test.tsv", *models, "--out", "run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    for model in ("baseline", "teacher", "student"):
        assert model in printed
        assert 0 <= metrics[model]["accuracy"] <= 1
    run("predict", "run/model", "test.tsv", "--out", "labels.parquet")
    predicted = pq.read_table("labels.parquet")
    expected = pipeline("text-classification", "run/model")(predicted["text"].to_pylist())
    assert predicted["label"].to_pylist() == [row["label"] for row in expected]

    run("delete", "b", "--id", 5)
    run("compact", "b")
    assert "1,499 sentences" in run("verify", "b")


@pytest.mark.parametrize(
    "command, message",
    [
        ("ingest new absent.txt", "absent.txt"),
        ("ingest new task.tsv --text-column body", "body"),
        ("ingest new empty.txt", "sentence"),
        ("index new", "no bank"),
        ("index plain --encoder ./absent", "does not exist"),
        ("index plain --shards 0", "--shards"),
        ("index plain --recall 90", "--recall"),
        ("search plain hello", "sentbank index"),
        ("search bank", "nothing to search for"),
        ("search bank hello -k 0", "-k"),
        ("search bank --queries absent.txt", "absent.txt"),
        ("search bank hello --out found.csv", ".parquet"),
        ("search bank hello --version 9", "Version 9"),
        ("retrieve bank --train task.tsv -k 5 --mode nearest", "per-sentence"),
        ("retrieve bank --train task.tsv -k 5 --label-column kind", "kind"),
        ("train plain --train task.tsv --out run", "sentbank index"),
        ("train bank --train one.tsv --out run", "class"),
        ("predict absent task.tsv --out labels.parquet", "absent"),
        ("predict absent a.parquet --out a.parquet", "also an input"),
        ("encode empty.txt --encoder static --bank bank --out v.npy", "not both"),
        ("export new --out all.parquet", "no bank"),
        ("info new", "no bank"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(run, bank, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "task.tsv", 20, seed=1)
    (tmp_path / "one.tsv").write_text("text\tlabel\ngood\tyes\nfine\tyes\n")
    (tmp_path / "empty.txt").write_text("\n")
    banks.add("plain", "plain.txt", ["the cat"])
    before = sorted(tmp_path.iterdir()), Store(tmp_path).sizes("")
    with pytest.raises(SystemExit) as stop:
        run(*command.split())
    assert stop.value.code.startswith("error: ")
    assert message in stop.value.code
    assert "\n" not in stop.value.code
    assert (sorted(tmp_path.iterdir()), Store(tmp_path).sizes("")) == before


def test_the_release_is_printed(run):
    assert run("--version") == f"sentbank {metadata.version('sentbank')}\n"


def test_an_interruption_says_how_to_resume(run, monkeypatch, capsys):
    monkeypatch.setattr(api, "index", lambda **_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(SystemExit):
        run("index", "bank")
    assert "again to resume" in capsys.readouterr().err


def test_verify_fails_on_damage(run, bank):
    (bank / banks.generation(bank).shards[0].scan.path).unlink()
    with pytest.raises(SystemExit) as stop:
        run("verify", bank)
    assert stop.value.code == 1


def test_corpus_text_cannot_steer_the_terminal(run, tmp_path, tiny_bert):
    banks.add(tmp_path / "b", tmp_path / "a.txt", ["the \x1b]0;title\x07 cat \x9b2J"])
    banks.index(tmp_path / "b", encoder=tiny_bert)
    assert all(line.replace("\t", "").isprintable() for line in run("search", tmp_path / "b", "cat").splitlines())


@pytest.mark.parametrize("command", [command.callback for command in cli.app.registered_commands])
def test_every_command_has_a_twin_with_its_options(command):
    twin = set(inspect.signature(getattr(api, command.__name__)).parameters)
    twin |= set(TrainSettings.model_fields) if command is cli.models.train else set()
    assert set(inspect.signature(command).parameters) - {"as_json"} <= twin


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nexcept SystemExit: pass\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stderr.split()
    )


def test_help_and_local_search_import_nothing_heavy(indexed_bank):
    assert not imported_by("from sentbank.cli import app; app(['--help'])") & {"numpy", "pyarrow", "pydantic"}
    loaded = imported_by(f"from sentbank import api; api.search({str(indexed_bank)!r}, 'cat')")
    assert "faiss" in loaded
    assert not loaded & {"torch", "ray", "transformers"}


def test_little_jobs_and_upkeep_do_without_ray(bank, tmp_path):
    (tmp_path / "more.txt").write_text("\n".join(banks.sentences(300, seed=7)))
    program = f"""from sentbank import api
from sentbank.bank import workers
from sentbank.index import build
workers._LITTLE_BYTES, build._LITTLE[True], bank = 0, 300, {str(bank)!r}
added = api.ingest(bank, {str(tmp_path / "more.txt")!r}, lines=True).added
assert api.index(bank).encoded == added
assert api.delete(bank, ids=[1]).deleted == api.compact(bank).purged == 1
assert api.verify(bank).ok"""
    loaded = imported_by(program.replace("\n", "; "))
    assert "faiss" in loaded and "ray" not in loaded


def test_a_model_is_checked_once(tiny_bert):
    find = f"from sentbank.train.pretrained import find_model; find_model({tiny_bert!r}, '--student')"
    find_model(tiny_bert, "--student")
    assert not imported_by(find) & {"torch", "transformers"}

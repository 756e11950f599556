import inspect
import json
from functools import partial
from pathlib import Path

import pytest

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.recipes.files import beside, read_recipe
from sentbank.recipes.jobs import pack
from sentbank.recipes.schema import Index, Ingest
from tests import banks

RECIPE = """\
bank: s3://b/bank
out: s3://b/runs
ingest:
  sources: s3://b/corpus
  languages: no
train:
  learning-rate: 1e-4
  seeds: 2
  student: org/model
  shots: 20
tasks:
  2024: {train: a/train.csv, seeds: 3, shots: null}
  other: {train: s3://b/other.csv, test: a/train.csv}
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "recipe.yaml"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [RECIPE, "---\n\n" + RECIPE.replace("\n", "\r\n").replace("seeds", "Seeds")])
def test_a_recipe_is_read_as_it_was_meant(write, text, encoding):
    recipe = read_recipe(write(text, encoding))
    assert recipe.ingest.options == {"sources": ["s3://b/corpus"], "languages": ["no"]}
    first, other = map(recipe.settings, ("2024", "other"))
    assert (first.seeds, first.learning_rate, first.shots, other.seeds, other.shots) == (3, 1e-4, None, 2, 20)


def test_names_and_values_as_people_write_them(write):
    shared = "bank: b\nout: o\ntrain: {train: a.csv, method: damstf, without: adversary}\n"
    assert read_recipe(write(shared + "tasks:\n  2026-01-01:\n")).settings("2026-01-01").without == ("adversary",)


def test_relative_paths_start_from_the_recipe(write, tmp_path):
    file = write(RECIPE.replace("s3://b/bank", "../bank").replace("seeds: 2", "teacher: probe:./mine,nli:org/nli"))
    recipe = read_recipe(file).relocated(partial(beside, file))
    settings = recipe.settings("2024")
    assert (recipe.bank, settings.train) == (f"{tmp_path.parent}/bank", f"{tmp_path}/a/train.csv")
    assert (settings.teacher, settings.student) == (f"probe:{tmp_path}/mine,nli:org/nli", "org/model")
    assert beside("s3://b/jobs/recipe.yaml", "../data/train.csv") == "s3://b/data/train.csv"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ingest:", "injest:", "the top level has no key 'injest'. The nearest is 'ingest'"),
        ("seeds: 3", "canditates: 3", "tasks.2024 has no key 'canditates'. The nearest is 'candidates'"),
        ("seeds: 3", "seeds: many", "tasks.2024.seeds should be a valid integer"),
        ("seeds: 2", "learning_rate: 0.1", "train gives 'learning_rate' twice"),
        ("other:", "2024:", "line 13: found duplicate key"),
        ("other:", "../up:", "names a folder"),
        ("train: a/train.csv, ", "", "tasks.2024: Training needs --train"),
        ("bank: s3://b/bank", "", "bank is missing"),
        ("out: s3://b/runs", "", "need `out`"),
        ("s3://b/runs", "s3://b/corpus/runs", "lies in a source"),
        ("s3://b/corpus", "s3://b/**/*.parquet", "lies in a source"),
        ("s3://b/bank", "s3://b/runs/2024/model", "overlaps the bank"),
        ("  seeds: 2", "\tseeds: 2", "line 8"),
        ("languages: no", "languages: " + "[" * 5000, "line 5"),
        ("languages: no", "lines: !!python/object/apply:os.getpid []", "line 5"),
        ("languages: no", "#" * (1 << 20), "larger than"),
        (RECIPE, "- a list", "should hold keys and values"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(write, old, new, message):
    with pytest.raises(SentbankError) as caught:
        api.run(write(RECIPE.replace(old, new)))
    assert message in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(("section", "function"), [(Ingest, api.ingest), (Index, api.index)])
def test_a_section_has_its_commands_options(section, function):
    # A recipe is run again and again, and must not rebuild each time.
    assert set(section.model_fields) == set(inspect.signature(function).parameters) - {"bank", "address", "rebuild"}


def test_checking_finds_a_missing_source(write):
    with pytest.raises(SentbankError, match="corpsu does not exist"):
        api.run(write("{bank: bank, ingest: {sources: corpsu}}"), check=True)


def test_the_example_for_operators_is_valid():
    assert read_recipe(Path(__file__).parents[2] / "deploy/recipe.yaml").settings("sentiment").seeds == 3


def test_only_the_recipe_and_its_task_files_are_sent(write, tmp_path):
    Store(tmp_path).write("a/train.csv", b"text,label\n")
    Store(tmp_path).write("a/secrets.env", b"KEY=1\n")
    (sent := tmp_path / "sent").mkdir()
    pack(write(RECIPE), sent)
    assert sorted(Store(sent).sizes("")) == ["recipe.yaml", "tasks/0/train.csv"]
    recipe = read_recipe(sent / "recipe.yaml")
    assert recipe.settings("other").test == "tasks/0/train.csv" and recipe.ingest.languages == ["no"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("s3://b/runs", "runs", "The cluster cannot see runs"),
        ("org/model", "./model", "The cluster cannot see ./model"),
        ("s3://b/corpus", "https://me:hunter2@127.0.0.1/a.txt", "has a password or a query"),
        ("s3://b/other.csv", "'https://127.0.0.1/a.csv?key=hunter2'", "has a password or a query"),
        ("org/model", "https://me:hunter2@127.0.0.1/model", "has a password or a query"),
        ("a/train.csv", "absent.csv", "absent.csv does not exist"),
    ],
)
def test_what_a_cluster_could_not_use_or_should_not_store_is_not_sent(write, tmp_path, old, new, message):
    Store(tmp_path).write("a/train.csv", b"text,label\n")
    with pytest.raises(SentbankError, match=message) as caught:
        pack(write(RECIPE.replace(old, new)), tmp_path / "a")
    assert "hunter2" not in str(caught.value)


def test_tasks_run_side_by_side_one_may_fail_and_a_rerun_skips_the_rest(
    ray_started, write, tmp_path, tiny_bert, capfd, monkeypatch
):
    (tmp_path / "corpus.txt").write_text("\n".join(banks.sentences(300, seed=0)))
    rows = zip(banks.sentences(40, 5, banks.TOPICS[:2]), ["film"] * 20 + ["pets"] * 20, strict=True)
    (tmp_path / "task.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    text = f"""
        bank: bank
        out: runs
        ingest: {{sources: corpus.txt, lines: true}}
        index: {{encoder: {tiny_bert}}}
        train: {{train: task.tsv, student: {tiny_bert}, teacher: baseline, quick-baseline: true, candidates: 40}}
        tasks:
          good: {{epochs: 1}}
    """
    with pytest.raises(SentbankError, match=r"^Task bad: .*absent.tsv"):
        api.run(write(text + "      bad: {test: absent.tsv}"))
    assert "Nothing was run" in str(api.run(write(text), check=True))
    assert not (tmp_path / "bank").exists()

    monkeypatch.setattr("sentbank.train.job._RESTARTS", 0)
    with pytest.raises(SentbankError, match=r"^Task bad: No word both marks a class"):
        api.run(write(text + "      bad: {method: pivots, candidates: 1}"))
    metrics = json.loads((tmp_path / "runs/good/metrics.json").read_text())
    assert "Bottleneck:" in capfd.readouterr().err

    monkeypatch.setattr("sentbank.recipes.running.connect", pytest.fail)
    monkeypatch.setattr("sentbank.api.models.open_bank", pytest.fail)
    again = api.run(write(text))
    assert (again.version, again.sentences) == (2, 300)
    assert json.loads(again.model_dump_json())["tasks"]["good"] == metrics

from importlib import metadata

import pyarrow.parquet as pq
import pytest

from sentbank import demo
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.train.examples import read_examples


def test_the_corpus_has_no_labels_and_the_splits_are_disjoint_and_fixed(tmp_path):
    data = demo.write_demo_data(Store(tmp_path))
    corpus = pq.read_table(data["imdb"])
    assert (corpus.column_names, len(corpus)) == (["text"], 25_000)
    splits = [read_examples(data[name]) for name in ("train", "dev", "test")]
    assert [len(split) for split in splits] == [7930, 100, 500]
    assert len({text for split in splits for text in split.texts}) == 8530
    assert all(set(split.labels) == {"negative", "positive"} for split in splits)

    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "data").iterdir()}
    assert demo.write_demo_data(Store(tmp_path)) == data
    assert {path: path.stat().st_mtime_ns for path in written} == written


@pytest.mark.parametrize("mine", ["data/train.parquet", "bank/manifests", "model/config.json"])
def test_the_demo_leaves_the_users_own_files_alone(tmp_path, mine):
    (tmp_path / mine).parent.mkdir()
    (tmp_path / mine).write_text("mine")
    with pytest.raises(SentbankError, match="Choose another --out"):
        demo.run_demo(tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_missing_data_names_the_extra(tmp_path, monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", missing)
    with pytest.raises(SentbankError, match="`demo` extra"):
        demo.run_demo(tmp_path / "out")
    assert not (tmp_path / "out").exists()

import csv
import gzip
import io
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank.bank import json_lines
from sentbank.bank.columns import Column
from sentbank.bank.errors import SentbankError
from sentbank.bank.settings import IngestSettings
from sentbank.bank.tables import read_columns, read_lines

COLUMNS = [Column("text", "--text-column", None, ("text",)), Column("label", "--label-column", None, ("label",))]


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [tuple(row.values()) for row in read_columns(tmp_path / name, COLUMNS).to_pylist()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Good, really",1\nBad,0\n'),
        ("a.csv", '\ufeffTEXT;Label\r\n"Good, really";1\r\n;\r\n\r\nBad;0'),
        ("a.csv", 'My reviews, 2026\n\nid, label, text\n7, 1, "Good, really"\n8, 0, Bad\n'),
        ("a.csv", "sep=|\ntext|label|\rGood, really|1|\rBad|0|\r"),
        ("a.tsv", "text\tlabel\nGood, really\t1\ntext\tlabel\nBad\t0\n"),
        ("a.jsonl", '\ufeff{"Text": "Good, really", "label": 1}\r\n\r\n{"label": 0.0, "Text": "Bad"}'),
        ("a.tsv.gz", gzip.compress(b"text\tlabel\nGood, really\t1\nBad\t0\n", mtime=0)),
    ],
)
def test_ordinary_variants_read_alike(tmp_path, name, content):
    assert read(tmp_path, name, content) == [("Good, really", "1"), ("Bad", "0")]


@pytest.mark.parametrize("cells", [['"Opens here', 'and closes here"'], ['"Quoted" then more', '"Wholly quoted"']])
def test_stray_quotes_in_a_tsv_are_text(tmp_path, cells):
    content = "text\tlabel\n" + "".join(f"{cell}\tx\n" for cell in cells)
    assert read(tmp_path, "a.tsv", content) == [(cell, "x") for cell in cells]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.text('ab ,;"\n', max_size=8).map("x{}".format), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("text", "label"), *((cell, "y") for cell in cells)])
    assert read_columns(path, COLUMNS)["text"].to_pylist() == cells


ORDINARY_JSON = [
    '{"text": "a\\n\\u00e9\\ud83d\\ude00", "metadata": {"url": "u", "more": [1, {"text": 2}]}}',
    '{"id": 1e3, "text": "2026-01-01"}\r',
    '{"metadata": null, "text": ""}',
]
ODD_JSON = [
    *('{"text": null}', '{"text": 5}', '{"other": "x"}', "{}", "", "null", '{"text": "cut', '{"text": "\\udc00"}'),
    *('{"text": "a"} {"text": "b"}', '{"text":\n"a"}', '{"text": "a", "text": "b"}', '{"text": "a", "b": NaN}'),
    *('{"text": "a", "b": tru}', '{"text": "a", "metadata": 3}', '{"text": "a", "metadata.url": "flat"}'),
    '{"text": "a", "b": ' + "[" * 300 + "]" * 300 + "}",
]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(ORDINARY_JSON) | st.sampled_from(ODD_JSON), max_size=3))
def test_both_json_parsers_read_alike(lines):
    def parse():
        stream, problems = io.BytesIO("\n".join([ORDINARY_JSON[0], *lines]).encode()), []
        tables = json_lines.read_json_lines(stream, "a", IngestSettings().columns, lambda *why: problems.append(why))
        return pa.concat_tables(tables).to_pylist(), problems

    with mock.patch.object(json_lines, "_regular_cells", return_value=None):
        expected = parse()
    with mock.patch.object(json_lines, "_cells", wraps=json_lines._cells) as slowly:
        assert parse() == expected
    assert not slowly.called or set(lines) - set(ORDINARY_JSON)


def test_parquet_labels_become_strings(tmp_path):
    pq.write_table(
        pa.table({"Label": [1, 0], "text": pa.array(["a", None]).dictionary_encode()}), tmp_path / "a.parquet"
    )
    assert read_columns(tmp_path / "a.parquet", COLUMNS).to_pydict() == {"text": ["a", None], "label": ["1", "0"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "review,label\nx,1\n", "no column 'text'.*'review', 'label'.*--text-column"),
        ("a.csv", "text,label\nx, y,1\n", "3 fields on line 2"),
        ("a.csv", 'text,label\n"x,1\ny,0\n', "line 2 opens a quote"),
        ("a.csv", "text,text,label\nx,y,1\n", "more than one column"),
        ("a.csv", "text,label\nné,1\n".encode("latin-1"), "not UTF-8"),
        ("a.csv", "text,label\nx,1\n".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", '{"text": "x", "label": 1}\n{"text": "y"}\n', "nothing usable under 'label'"),
        ("a.json", '[{"text": "x", "label": 1}]', "not JSON Lines"),
        ("a.parquet", "text,label\nx,1\n", "not what its ending says"),
    ],
)
def test_bad_tables_name_their_cause(tmp_path, name, content, message):
    with pytest.raises(SentbankError, match=message):
        read(tmp_path, name, content)


def test_where_lines_end(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffone\r\n\ntwo\u2028still\x0ctwo\nthree".encode())
    assert read_lines(tmp_path / "a.txt").to_pylist() == ["one", "", "two\u2028still\x0ctwo", "three"]
    for content, lines in [(b"one\rtwo\r\n", ["one", "two"]), (b"one\rstill one\ntwo", ["one\rstill one", "two"])]:
        (tmp_path / "a.txt").write_bytes(content)
        assert read_lines(tmp_path / "a.txt").to_pylist() == lines
    with pytest.raises(SentbankError, match=r"b\.txt does not exist"):
        read_lines(tmp_path / "b.txt")

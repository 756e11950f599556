"""Every format and location gives the same sentences, and a bad one gives a message and no bank."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import textwrap
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sentbank.bank import runs, streams
from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import latest_manifest
from sentbank.bank.sources import list_files, plan_units
from sentbank.bank.store import Store
from tests.bank.support import add, rows, sentences, texts, write_jsonl

TEXTS = sentences(600)
COMPRESS = {"": bytes, ".gz": gzip.compress, ".zst": streams.zstd.compress, ".xz": lzma.compress, ".bz2": bz2.compress}


def warc_record(kind, url, body, content_type="text/plain"):
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nContent-Type: {content_type}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body + b"\r\n\r\n"


def response(url, body, headers="Content-Type: text/html", status="200 OK"):
    message = f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body
    return warc_record("response", url, message, "application/http; msgtype=response")


def page(text):
    return f"<html><body><nav><a href='/'>Back to the home page</a></nav><main><p>{text}</p></main></body></html>"


def tar(members):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return sink.getvalue()


def encode(ending, values=TEXTS):
    if ending == ".parquet":
        sink = io.BytesIO()
        pq.write_table(pa.table({"text": values, "size": range(len(values))}), sink, row_group_size=50)
        return sink.getvalue()
    if ending == ".tar":
        members = {"a/1.txt": encode(".txt", values[:9]), "a/2.jsonl.gz": gzip.compress(encode(".jsonl", values[9:]))}
        return tar({"README.md": b"These words are not part of the corpus.", **members})
    header, record = {
        ".txt": (b"", lambda text: f"{text}\n".encode()),
        ".jsonl": (b"", lambda text: json.dumps({"text": text}).encode() + b"\n"),
        ".csv": (b"id,text\n", lambda text: f'1,"{text}"\n'.encode()),
        ".tsv": (b"text\tid\n", lambda text: f"{text}\t1\n".encode()),
        ".warc.wet": (b"", lambda text: warc_record("conversion", "http://a.example/", text.encode())),
        ".warc": (b"", lambda text: response("http://a.example/", page(text).encode())),
    }[ending]
    return header + b"".join(map(record, values))


ENDINGS = [".txt", ".jsonl", ".csv", ".tsv", ".parquet", ".warc.wet", ".warc", ".tar"]


def write(path, data):
    path.write_bytes(data)
    return path


@pytest.fixture
def web(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("compression", COMPRESS)
@pytest.mark.parametrize("ending", ENDINGS)
def test_formats_and_compressions(tmp_path, bank, small_units, ending, compression):
    add(bank, write(tmp_path / f"a{ending}{compression}", COMPRESS[compression](encode(ending))))
    assert texts(bank) == TEXTS


@pytest.mark.parametrize("ending", [".txt", ".jsonl", ".parquet"])
def test_a_large_file_is_divided(tmp_path, bank, small_units, ending):
    assert len(plan_units(list_files([write(tmp_path / f"a{ending}", encode(ending))], bank))) > 2


def test_dividing_a_file_does_not_cut_wrapped_prose(tmp_path, bank, small_units):
    paragraphs = (textwrap.fill(" ".join(TEXTS[at : at + 6]), 72) for at in range(0, len(TEXTS), 6))
    add(bank, write(tmp_path / "book.txt", "\n\n".join(paragraphs).encode()))
    assert texts(bank) == TEXTS


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet", "a.tar", "a.txt"])
def test_http_sources_are_stored_without_credentials(tmp_path, bank, web, small_units, name):
    data = encode(streams.extension(name))
    write(tmp_path / name, gzip.compress(data) if name.endswith(".gz") else data)
    add(bank, f"http://me:hunter2@{web}/{name}?token=hunter2")
    assert texts(bank) == TEXTS
    assert rows(bank)[0]["source"].startswith(f"http://{web}/{name}")
    assert not any(b"hunter2" in bank.read(path) for path in bank.sizes(""))
    assert add(bank, f"http://{web}/{name}?token=renewed").known_files == 1


def test_messages_leave_out_credentials(bank, web):
    with pytest.raises(SentbankError, match=r"missing\.txt does not exist") as caught:
        add(bank, f"http://me:hunter2@{web}/missing.txt?token=hunter2")
    assert "hunter2" not in str(caught.value)


def test_s3_sources(bank, s3, small_units):
    fs = fsspec.filesystem("s3")
    fs.pipe({f"{s3}/in/a.jsonl": encode(".jsonl", TEXTS[:300]), f"{s3}/in/b.parquet": encode(".parquet", TEXTS[300:])})
    add(bank, f"{s3}/in/*.jsonl")
    assert add(bank, f"{s3}/in/").known_files == 1
    assert texts(bank) == TEXTS
    assert rows(bank)[-1]["source"] == f"{s3}/in/b.parquet"


def test_a_folder_gives_only_its_corpus_files_once(tmp_path, bank):
    for name in ("README.md", "LICENSE", ".hidden.txt", "_SUCCESS", "picture.png"):
        write(tmp_path / name, b"These words are not part of the corpus.")
    (tmp_path / "link.txt").symlink_to(write(tmp_path / "a[1].txt", encode(".txt")))
    assert add(bank, tmp_path, tmp_path / "a[1].txt", f"{tmp_path}/**/a*.txt").files == 1
    assert add(bank, tmp_path).files == 0, "the bank lies in the folder, and is not a source"
    assert texts(bank) == TEXTS


def test_urls_are_kept(tmp_path, bank):
    record = {"text": TEXTS[0], "metadata": {"url": "https://me:hunter2@a.example/b?page=2"}}
    add(bank, write(tmp_path / "dolma.json", json.dumps(record).encode()))
    assert rows(bank)[0]["url"] == "https://a.example/b?page=2"


def test_a_huge_url_is_cut(tmp_path, bank):
    url = "https://a.example/" + "x" * 100_000
    add(bank, write_jsonl(tmp_path / "a.jsonl", [" ".join(TEXTS)], url))
    assert {row["url"] for row in rows(bank)} == {url[: runs.MAX_URL_CHARS]}


def test_small_files_are_cleaned_together_and_keep_their_names(tmp_path, bank, monkeypatch):
    members = {f"{number}.txt": text.encode() for number, text in enumerate(["Hm.", *TEXTS])}
    clean, batches = runs.clean_sentences, []
    monkeypatch.setattr(runs, "clean_sentences", lambda *given: batches.append(given) or clean(*given))
    add(bank, path := write(tmp_path / "a.tar", tar(members)))
    assert [(row["source"], row["text"]) for row in rows(bank)] == [
        (f"{path}/{number}.txt", text) for number, text in enumerate(TEXTS, start=1)
    ]
    assert len(batches) == 1


def test_a_forgotten_bank_is_not_taken_from_the_sources(tmp_path):
    first, second = (write_jsonl(tmp_path / name, TEXTS) for name in ("a.jsonl", "b.jsonl"))
    with pytest.raises(SentbankError, match=r"a\.jsonl is a file"):
        add(Store(first), second)


def test_warc_responses_are_decoded(tmp_path, bank):
    html, plain = "Content-Type: text/html", "The café on the corner opens at nine."
    records = [
        response("http://a/0", page(plain).encode("latin-1"), f"{html}; charset=iso-8859-1"),
        response("http://a/1", gzip.compress(page(TEXTS[1]).encode()), f"{html}\r\nContent-Encoding: gzip"),
        response("http://a/2", page(TEXTS[2]).encode(), f"{html}\r\nContent-Encoding: gzip"),
        response("http://a/3", page(TEXTS[3]).encode(), status="404 Not Found"),
        response("http://a/4", b"\x89PNG", "Content-Type: image/png"),
        response("http://a/5", b"<div>" * 200_000 + page(TEXTS[5]).encode()),
    ]
    report = add(bank, write(tmp_path / "a.warc", b"".join(records)))
    assert [(row["url"], row["text"]) for row in rows(bank)] == [
        ("http://a/0", plain),
        ("http://a/1", TEXTS[1]),
        ("http://a/2", TEXTS[2]),
    ]
    assert (report.dropped["not a text page"].rows, report.dropped["page too large"].rows) == (2, 1)


@pytest.mark.parametrize(
    "record",
    [b'{"text": "cut', b"[1]", b'{"text": 5}', b'{"other": "x"}', b'{"text": "\xff"}', b'{"a":' * 100_000],
    ids=lambda record: repr(record[:14]),
)
def test_one_malformed_record_is_reported_and_skipped(tmp_path, bank, record):
    data = encode(".jsonl", TEXTS[:5]) + record + b"\n" + encode(".jsonl", TEXTS[5:])
    report = add(bank, write(tmp_path / "a.jsonl", data))
    assert texts(bank) == TEXTS
    assert report.dropped["malformed"].rows == 1
    assert "a.jsonl" in report.dropped["malformed"].examples[0]


@pytest.mark.parametrize("share", [0.001, 0.3, 0.5, 0.9])
@pytest.mark.parametrize(
    "name", [".jsonl.gz", ".jsonl.zst", ".txt.xz", ".csv.bz2", ".parquet", ".tar", ".tar.gz", ".warc", ".warc.wet.gz"]
)
def test_a_truncated_file_is_an_error(tmp_path, bank, small_units, name, share):
    compression = Path(f"a{name}").suffix if streams.is_compressed(f"a{name}") else ""
    data = COMPRESS[compression](encode(name.removesuffix(compression)))
    data = data.rstrip(b"\0") if name == ".tar" else data
    with pytest.raises(SentbankError, match="truncated"):
        add(bank, write(tmp_path / f"a{name}", data[: max(1, int(len(data) * share))]))
    assert latest_manifest(bank).version == 0


def test_a_tar_cut_between_members_is_an_error(tmp_path, bank):
    with pytest.raises(SentbankError, match="truncated"):
        add(bank, write(tmp_path / "a.tar", tar({"a.txt": TEXTS[0].encode(), "b.txt": TEXTS[1].encode()})[:1024]))


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("a.jsonl", None, {}, "does not exist"),
        ("*.jsonl", None, {}, "no corpus file"),
        ("a.jsonl", encode(".jsonl"), {"text_column": "body"}, "no column 'body'"),
        ("a.parquet", encode(".parquet"), {"text_column": "size"}, "holds int64, not text"),
        ("a.jsonl", b'{"text": 1}\n' * 3, {}, "too many to skip"),
        ("a.jsonl", encode(".txt"), {}, "too many to skip"),
        ("part-0", encode(".jsonl"), {}, "holds JSON"),
        ("a.txt", b"", {}, "corpus is empty"),
        ("a.txt", b"Hm.\n\n", {}, "corpus is empty.*1 too short"),
        ("a.csv", b"text\n", {}, "corpus is empty"),
        ("a.txt.gz", b"", {}, "truncated"),
        ("a.txt", "Le café est fermé.\n".encode("latin-1"), {}, "not UTF-8"),
        ("a.txt", encode(".txt"), {"languages": ["english"]}, "not a language code"),
        ("a.txt", encode(".txt"), {"languages": ["zh"]}, "corpus is empty.*--language"),
        ("a.tar", tar({"b.tar": tar({})}), {}, "archive inside an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_changes_nothing(tmp_path, bank, name, data, options, message):
    path = tmp_path / name if data is None else write(tmp_path / name, data)
    with pytest.raises(SentbankError, match=message):
        add(bank, path, **options)
    assert not Path(bank.root).exists()


def test_an_endless_record_is_refused(tmp_path, bank, small_units, monkeypatch):
    monkeypatch.setattr(streams, "MAX_RECORD_BYTES", 10_000)
    with pytest.raises(SentbankError, match="longer than the limit"):
        add(bank, write_jsonl(tmp_path / "a.jsonl", ["word " * 5000]))

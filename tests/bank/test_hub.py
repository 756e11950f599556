"""hf:// sources, against a stand-in for the Hub's API on loopback."""

import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec.config
import huggingface_hub.constants
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sentbank.bank.errors import SentbankError
from tests.bank.support import add, rows, sentences, texts

TEXTS = sentences(600)
REPOSITORY = "datasets/someone/web"


def parquet(values):
    sink = io.BytesIO()
    pq.write_table(pa.table({"text": values}), sink, row_group_size=50)
    return sink.getvalue()


FILES = {"data/0.parquet": parquet(TEXTS[:300]), "data/1.parquet": parquet(TEXTS[300:])}
ENTRIES = {
    "data": {"type": "directory", "path": "data", "oid": "folder"},
    **{path: {"type": "file", "path": path, "size": len(data), "oid": f"blob-{path}"} for path, data in FILES.items()},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path.startswith(f"/{REPOSITORY}/resolve/main/"):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.reply(FILES[path.partition("/main/")[2]][first : last + 1], 206)
        elif path.startswith(f"/api/{REPOSITORY}/tree/main"):
            folder, recursive = path.partition("/main")[2].strip("/"), "recursive=true" in self.path.lower()
            self.reply(
                [e for name, e in ENTRIES.items() if name.rpartition("/")[0] == folder or (recursive and not folder)]
            )
        elif path.startswith(f"/api/{REPOSITORY}"):
            self.reply({"id": "someone/web"})
        else:
            self.reply({"error": "Repository not found"}, 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        paths = (json.loads(body) if body.startswith("{") else parse_qs(body))["paths"]
        self.reply([ENTRIES[path] for path in ([paths] if isinstance(paths, str) else paths) if path in ENTRIES])

    def reply(self, content, status=200):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        self.wfile.write(data)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": endpoint, "token": False})
        connect = socket.create_connection

        def only_to_the_stand_in(address, *args, **options):
            assert address == server.server_address
            return connect(address, *args, **options)

        monkeypatch.setattr(socket, "create_connection", only_to_the_stand_in)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield
        server.shutdown()


@pytest.mark.parametrize("source", ["data/*.parquet", "data", "data/"])
def test_a_data_set_on_the_hub(bank, small_units, source):
    add(bank, f"hf://{REPOSITORY}/data/0.parquet")
    assert add(bank, f"hf://{REPOSITORY}/{source}").known_files == 1
    assert texts(bank) == TEXTS
    assert rows(bank)[-1]["source"] == f"hf://{REPOSITORY}/data/1.parquet"


def test_a_missing_data_set(bank):
    with pytest.raises(SentbankError, match="hf://datasets/nobody/nothing"):
        add(bank, "hf://datasets/nobody/nothing/data")

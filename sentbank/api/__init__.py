"""The Python twin of every command.

`bank` is a path or an fsspec URL. `address` names a Ray cluster; without it, work that needs Ray starts one in this
process, on loopback. With `out`, a result is streamed to that file and described by a `Saved`; without, it is returned.
A mistake raises `SentbankError`. Each function imports its own stage, so that none pays for the others.
"""

from sentbank.api.models import demo, export_model, predict, train, tune_encoder
from sentbank.api.queries import open_bank, retrieve, search
from sentbank.api.recipes import run, submit
from sentbank.api.sentences import compact, delete, export, ingest, verify
from sentbank.api.serving import open_service, serve
from sentbank.api.vectors import encode, export_index, index, info, plan

__all__ = [
    "compact",
    "delete",
    "demo",
    "encode",
    "export",
    "export_index",
    "export_model",
    "index",
    "info",
    "ingest",
    "open_bank",
    "open_service",
    "plan",
    "predict",
    "retrieve",
    "run",
    "search",
    "serve",
    "submit",
    "train",
    "tune_encoder",
    "verify",
]

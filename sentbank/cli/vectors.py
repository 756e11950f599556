"""The commands that encode and index."""

from typing import Annotated

import typer

from sentbank.cli.options import (
    Address,
    Bank,
    Encoder,
    Json,
    Languages,
    Lines,
    Sources,
    TextColumn,
    Version,
    Workers,
    option,
    run,
)

Factory = Annotated[str | None, option("A FAISS IVF-PQ factory string, or `auto`.", metavar="STRING")]
Memory = Annotated[str | None, option("The most memory that search may hold, such as 40GB.", metavar="SIZE")]


def index(
    bank: Bank,
    encoder: Encoder = None,
    vectors: Annotated[
        str | None, option("Index these vectors, a row for each sentence: .npy or Parquet.", metavar="FILE")
    ] = None,
    factory: Factory = None,
    memory: Memory = None,
    shards: Annotated[int | None, option("Divide the index into this many shards.", metavar="N")] = None,
    recall: Annotated[
        float | None, option("The share of true neighbours to find.  [default: 0.9]", metavar="R")
    ] = None,
    rebuild: Annotated[bool, option("Train a new codebook and encode everything again.", "--rebuild")] = False,
    address: Address = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Encode and index whatever is not indexed yet. An indexed bank keeps its encoder and recall unless told."""
    run("index", locals())


def plan(
    sources: Sources,
    text_column: TextColumn = None,
    lines: Lines = False,
    languages: Languages = None,
    encoder: Encoder = None,
    factory: Factory = None,
    memory: Memory = None,
    cpus: Annotated[int | None, option("Plan for this many CPUs like this machine's.", metavar="N")] = None,
    gpus: Annotated[int | None, option("Plan for this many GPUs.", metavar="N")] = None,
    gpu_rate: Annotated[float | None, option("Sentences that one GPU encodes a second.", metavar="RATE")] = None,
    as_json: Json = False,
) -> None:
    """Predict a bank's sentences, time, memory and storage from a sample of its sources."""
    run("plan", locals())


def encode(
    file: Annotated[str, typer.Argument(metavar="FILE", help="One text on each line, or a table with a text column.")],
    out: Annotated[str, option("Write the vectors here.", metavar="FILE.npy|FILE.parquet")],
    encoder: Encoder = None,
    bank: Annotated[str | None, option("Use this bank's own encoder.", "--bank", metavar="BANK")] = None,
    as_query: Annotated[bool, option("Use the model's prompt for queries, if it has one.", "--as-query")] = False,
    text_column: TextColumn = None,
    as_json: Json = False,
) -> None:
    """Write a unit vector for each line or row of a file."""
    run("encode", locals())


def export_index(
    bank: Bank,
    out: Annotated[str, option("Write the index here.", metavar="FILE.faiss")],
    shard: Annotated[int | None, option("Only this shard, numbered from 0.", metavar="N")] = None,
    version: Version = None,
    as_json: Json = False,
) -> None:
    """Write the index, or one shard, as a standard FAISS file."""
    run("export_index", locals())


def info(bank: Bank, version: Version = None, as_json: Json = False) -> None:
    """Show a bank's size, version and index."""
    run("info", locals())

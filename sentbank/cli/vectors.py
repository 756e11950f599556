"""The commands that encode and index."""

from typing import Annotated

import typer

from sentbank.cli.options import (
    Address,
    Bank,
    Encoder,
    Json,
    Version,
    Workers,
    option,
    run,
)


def index(
    bank: Bank,
    encoder: Encoder = None,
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


def encode(
    file: Annotated[str, typer.Argument(metavar="FILE", help="One text on each line.")],
    out: Annotated[str, option("Write the vectors here.", metavar="FILE.npy")],
    encoder: Encoder = None,
    bank: Annotated[str | None, option("Use this bank's own encoder.", "--bank", metavar="BANK")] = None,
    as_query: Annotated[bool, option("Use the model's prompt for queries, if it has one.", "--as-query")] = False,
    as_json: Json = False,
) -> None:
    """Write a unit vector for each line of a file."""
    run("encode", locals())


def info(bank: Bank, version: Version = None, as_json: Json = False) -> None:
    """Show a bank's size, version and index."""
    run("info", locals())

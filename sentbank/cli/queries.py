"""The commands that query an index."""

from typing import Annotated

import typer

from sentbank.cli.options import (
    Address,
    Bank,
    Holders,
    Json,
    LabelColumn,
    MaybeParquet,
    Mode,
    TextColumn,
    Train,
    Version,
    option,
    run,
)


def search(
    bank: Bank,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Sentences to search for.")] = None,
    queries: Annotated[str | None, option("A file with one query on each line.", metavar="FILE")] = None,
    k: Annotated[int, option("Neighbours for each query.", "-k")] = 10,
    out: MaybeParquet = None,
    version: Version = None,
    address: Address = None,
    workers: Holders = None,
    as_json: Json = False,
) -> None:
    """Find each query's nearest sentences."""
    run("search", locals())


def retrieve(
    bank: Bank,
    train: Train,
    k: Annotated[int, option("Distinct candidates in all.", "-k")],
    mode: Mode = None,
    dev: Annotated[str | None, option("Leave out this file's sentences.", metavar="FILE")] = None,
    test: Annotated[str | None, option("Leave out this file's sentences too.", metavar="FILE")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    out: MaybeParquet = None,
    version: Version = None,
    address: Address = None,
    workers: Holders = None,
    as_json: Json = False,
) -> None:
    """Find the sentences that are most like a task's examples."""
    run("retrieve", locals())

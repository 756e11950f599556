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

Sources = Annotated[
    list[str] | None, option("Only from this file, folder or glob. May be repeated.", "--source", metavar="NAME")
]
Languages = Annotated[list[str] | None, option("Only in this language. May be repeated.", "--language", metavar="CODE")]
MinChars = Annotated[int | None, option("Only sentences of at least this many characters.", metavar="N")]
MaxChars = Annotated[int | None, option("Only sentences of at most this many characters.", metavar="N")]
MinScore = Annotated[float | None, option("Only sentences with at least this score.", metavar="SCORE")]
Exact = Annotated[bool, option("Find the true neighbours and their true scores. Slower.", "--exact")]
Distinct = Annotated[bool, option("Leave out close copies of better results.", "--distinct")]


def search(
    bank: Bank,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Sentences to search for.")] = None,
    queries: Annotated[
        str | None, option("A file with one query on each line, or a .npy of vectors.", metavar="FILE")
    ] = None,
    k: Annotated[int, option("Neighbours for each query.", "-k")] = 10,
    sources: Sources = None,
    languages: Languages = None,
    min_chars: MinChars = None,
    max_chars: MaxChars = None,
    min_score: MinScore = None,
    exact: Exact = False,
    distinct: Distinct = False,
    rerank: Annotated[
        str | None, option("Re-rank with `model` (the bank's full model) or with this cross-encoder.", metavar="MODEL")
    ] = None,
    rerank_depth: Annotated[
        int | None, option("Neighbours to re-rank.  [default: 100, or twice k]", metavar="N")
    ] = None,
    with_source: Annotated[bool, option("Add each sentence's source.", "--with-source")] = False,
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
    keep_held_out: Annotated[
        bool, option("Do not look for dev and test files beside --train.", "--keep-held-out")
    ] = False,
    any_length: Annotated[bool, option("Do not match the task's sentence lengths.", "--any-length")] = False,
    sources: Sources = None,
    languages: Languages = None,
    min_chars: MinChars = None,
    max_chars: MaxChars = None,
    min_score: MinScore = None,
    exact: Exact = False,
    distinct: Distinct = False,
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

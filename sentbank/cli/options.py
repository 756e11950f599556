"""What the commands share: options, and the call to a command's twin."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

_RESUMABLE = ("ingest", "index", "train", "run", "demo")


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


Bank = Annotated[
    str, typer.Argument(metavar="BANK", help="The bank's folder: a path, or a URL such as s3://bucket/bank.")
]
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or globs: paths or URLs.")]
Lines = Annotated[bool, option("Each line or row is one sentence; keep it whatever its length.", "--lines")]
Languages = Annotated[list[str] | None, option("Keep only this language; repeatable.", "--language", metavar="CODE")]
Json = Annotated[bool, option("Print the result as JSON.", "--json")]
Address = Annotated[str | None, option("Run on this Ray cluster instead of this machine.", metavar="HOST:PORT")]
Workers = Annotated[int | None, option("Use at most this many Ray actors.", metavar="N")]
Holders = Annotated[int | None, option("Hold the shards in this many Ray actors.", metavar="N")]
Version = Annotated[int | None, option("Read this version of the bank instead of the newest.", metavar="N")]
TextColumn = Annotated[str | None, option("The column that holds the text.", metavar="NAME")]
LabelColumn = Annotated[str | None, option("The column that holds the label.", metavar="NAME")]
Parquet = Annotated[str, option("Write the result here.", metavar="FILE.parquet")]
MaybeParquet = Annotated[str | None, option("Write the result here instead of printing it.", metavar="FILE.parquet")]
Encoder = Annotated[
    str | None,
    option("A sentence-transformers model or folder, `static`, or `static:MODEL`.  [default: all-MiniLM-L6-v2]"),
]
Train = Annotated[str, option("Labelled examples: CSV, TSV, JSON Lines, Parquet or CoNLL.", metavar="FILE")]
Mode = Annotated[str | None, option("label-average (the default), all-average or per-sentence.")]


def run(command: str, options: dict[str, Any]) -> Any:
    """Call the twin with the options that were given, so that defaults are stated once, and print its result."""
    from sentbank import api
    from sentbank.printing import print_result

    given = {name: value for name, value in options.items() if value is not None and name != "as_json"}
    with redirect_stdout(sys.stderr):  # Where Ray announces a lost worker or node.
        try:
            result = getattr(api, command)(**given)
        except KeyboardInterrupt:
            if command in _RESUMABLE:
                print("\nInterrupted. Finished work is kept: run the same command again to resume.")
            raise
    print_result(result, as_json=options["as_json"])
    return result

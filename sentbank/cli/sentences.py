"""The commands that write, read and look after a bank's sentences."""

from typing import Annotated

import typer

from sentbank.cli.options import (
    Address,
    Bank,
    Json,
    Languages,
    Lines,
    Parquet,
    Sources,
    TextColumn,
    Version,
    Workers,
    option,
    run,
)


def ingest(
    bank: Bank,
    sources: Sources,
    text_column: TextColumn = None,
    lines: Lines = False,
    languages: Languages = None,
    min_bytes: Annotated[int | None, option("Drop sentences shorter than this in UTF-8.", metavar="N")] = None,
    max_chars: Annotated[int | None, option("Drop sentences longer than this.", metavar="N")] = None,
    allow_changed: Annotated[
        bool, option("Add the new sentences of files whose content or settings have changed.", "--allow-changed")
    ] = False,
    address: Address = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Split a corpus into distinct sentences. Rerunning resumes; new sources append."""
    run("ingest", locals())


def export(bank: Bank, out: Parquet, version: Version = None, as_json: Json = False) -> None:
    """Write every sentence with its id, source and URL."""
    run("export", locals())


def delete(
    bank: Bank,
    ids: Annotated[list[int] | None, option("A sentence's id; repeatable.", "--id", metavar="ID")] = None,
    sources: Annotated[
        list[str] | None, option("A file, folder or glob; repeatable.", "--source", metavar="PATH")
    ] = None,
    urls: Annotated[
        list[str] | None, option("A site, or a URL with *; repeatable.", "--url", metavar="PATTERN")
    ] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Remove sentences from every result of every version, for good."""
    run("delete", locals())


def compact(
    bank: Bank,
    thorough: Annotated[bool, option("Also drop earlier versions and interrupted jobs' work.", "--thorough")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Remove deleted sentences and orphaned files from storage."""
    run("compact", locals())


def verify(bank: Bank, address: Address = None, as_json: Json = False) -> None:
    """Check a bank's files and index, and name whatever is damaged."""
    if not run("verify", locals()).ok:
        raise typer.Exit(1)

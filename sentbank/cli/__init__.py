"""The command line. Each command hands its options to its twin in `sentbank.api`, which is imported only then."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from sentbank.bank.errors import SentbankError
from sentbank.cli import models, queries, recipes, sentences, serving, vectors

app = typer.Typer(
    help="Turn a corpus into a searchable bank of sentences, and a few labels plus that bank into a better model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    models.demo,
    vectors.plan,
    sentences.ingest,
    vectors.index,
    queries.search,
    queries.retrieve,
    serving.serve,
    models.train,
    recipes.run,
    recipes.submit,
    models.predict,
    models.export_model,
    models.tune_encoder,
    vectors.encode,
    sentences.export,
    vectors.export_index,
    vectors.info,
    sentences.delete,
    sentences.compact,
    sentences.verify,
):
    app.command()(command)


def _print_release(is_asked: bool) -> None:
    if is_asked:
        print(f"sentbank {metadata.version('sentbank')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the release.", callback=_print_release)] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (SentbankError, OSError) as error:
        sys.exit(f"error: {error}")

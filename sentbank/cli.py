"""The command line. Each command hands its options to its twin in `sentbank.api`, which is imported only then."""

import sys
from typing import Annotated, Any

import typer

from sentbank.bank.errors import SentbankError

app = typer.Typer(
    help="Turn a corpus into a searchable bank of sentences, and a few labels plus that bank into a better model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _option(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar)


Bank = Annotated[
    str, typer.Argument(metavar="BANK", help="The bank's folder: a path, or a URL such as s3://bucket/bank.")
]
Json = Annotated[bool, _option("Print the result as JSON.", "--json")]
Address = Annotated[str | None, _option("Run on this Ray cluster instead of this machine.", metavar="HOST:PORT")]
Workers = Annotated[int | None, _option("Use at most this many Ray actors.", metavar="N")]
Holders = Annotated[int | None, _option("Hold the shards in this many Ray actors.", metavar="N")]
Version = Annotated[int | None, _option("Read this version of the bank instead of the newest.", metavar="N")]
TextColumn = Annotated[str | None, _option("The column that holds the text.", metavar="NAME")]
LabelColumn = Annotated[str | None, _option("The column that holds the label.", metavar="NAME")]
Parquet = Annotated[str, _option("Write the result here.", metavar="FILE.parquet")]
MaybeParquet = Annotated[str | None, _option("Write the result here instead of printing it.", metavar="FILE.parquet")]
Encoder = Annotated[
    str | None,
    _option("A sentence-transformers model or folder, `static`, or `static:MODEL`.  [default: all-MiniLM-L6-v2]"),
]
Train = Annotated[str, _option("Labelled examples: CSV, TSV, JSON Lines or Parquet.", metavar="FILE")]
Mode = Annotated[str | None, _option("label-average (the default), all-average or per-sentence.")]


def _run(command: str, options: dict[str, Any]) -> Any:
    """Call the twin with the options that were given, so that defaults are stated once, and print its result."""
    from sentbank import api
    from sentbank.printing import print_result

    given = {name: value for name, value in options.items() if value is not None and name != "as_json"}
    result = getattr(api, command)(**given)
    print_result(result, as_json=options["as_json"])
    return result


@app.command()
def demo(
    out: Annotated[str, _option("The folder for the bank, the student and its report.", metavar="DIR")] = "demo-out",
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Run the whole job on real sample data."""
    _run("demo", locals())


@app.command()
def ingest(
    bank: Bank,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Files, folders or globs: paths or URLs.")],
    text_column: TextColumn = None,
    lines: Annotated[
        bool, _option("Each line or row is one sentence; keep it whatever its length.", "--lines")
    ] = False,
    languages: Annotated[
        list[str] | None, _option("Keep only this language; repeatable.", "--language", metavar="CODE")
    ] = None,
    min_bytes: Annotated[int | None, _option("Drop sentences shorter than this in UTF-8.", metavar="N")] = None,
    max_chars: Annotated[int | None, _option("Drop sentences longer than this.", metavar="N")] = None,
    allow_changed: Annotated[
        bool, _option("Add the new sentences of files whose content or settings have changed.", "--allow-changed")
    ] = False,
    address: Address = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Split a corpus into distinct sentences. Rerunning resumes; new sources append."""
    _run("ingest", locals())


@app.command()
def index(
    bank: Bank,
    encoder: Encoder = None,
    shards: Annotated[int | None, _option("Divide the index into this many shards.", metavar="N")] = None,
    recall: Annotated[
        float | None, _option("The share of true neighbours to find.  [default: 0.9]", metavar="R")
    ] = None,
    rebuild: Annotated[bool, _option("Train a new codebook and encode everything again.", "--rebuild")] = False,
    address: Address = None,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Encode and index whatever is not indexed yet. An indexed bank keeps its encoder and recall unless told."""
    _run("index", locals())


@app.command()
def search(
    bank: Bank,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Sentences to search for.")] = None,
    queries: Annotated[str | None, _option("A file with one query on each line.", metavar="FILE")] = None,
    k: Annotated[int, _option("Neighbours for each query.", "-k")] = 10,
    out: MaybeParquet = None,
    version: Version = None,
    address: Address = None,
    workers: Holders = None,
    as_json: Json = False,
) -> None:
    """Find each query's nearest sentences."""
    _run("search", locals())


@app.command()
def retrieve(
    bank: Bank,
    train: Train,
    k: Annotated[int, _option("Distinct candidates in all.", "-k")],
    mode: Mode = None,
    dev: Annotated[str | None, _option("Leave out this file's sentences.", metavar="FILE")] = None,
    test: Annotated[str | None, _option("Leave out this file's sentences too.", metavar="FILE")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    out: MaybeParquet = None,
    version: Version = None,
    address: Address = None,
    workers: Holders = None,
    as_json: Json = False,
) -> None:
    """Find the sentences that are most like a task's examples."""
    _run("retrieve", locals())


@app.command()
def train(
    bank: Bank,
    train: Train,
    out: Annotated[str, _option("The folder for the student, its metrics and its report.", metavar="DIR")],
    dev: Annotated[str | None, _option("Examples to tune on.", metavar="FILE")] = None,
    test: Annotated[str | None, _option("Examples to score on. They choose nothing.", metavar="FILE")] = None,
    shots: Annotated[int | None, _option("Use only this many labels of each class.", metavar="N")] = None,
    seed: Annotated[int | None, _option("Seeds the choice of labels and the training.", metavar="S")] = None,
    teacher: Annotated[str | None, _option("A Hugging Face model or folder.", metavar="MODEL")] = None,
    student: Annotated[str | None, _option("A Hugging Face model or folder.", metavar="MODEL")] = None,
    method: Annotated[str | None, _option("self-training (the default).")] = None,
    mode: Mode = None,
    candidates: Annotated[int | None, _option("Sentences for the teacher to label.", metavar="N")] = None,
    keep: Annotated[float | None, _option("The share of those that the student learns from.", metavar="SHARE")] = None,
    epochs: Annotated[int | None, _option("The student's passes over its text.", metavar="N")] = None,
    learning_rate: Annotated[float | None, _option("The student's peak learning rate.", metavar="RATE")] = None,
    batch_size: Annotated[int | None, _option("The student's examples a step.", metavar="N")] = None,
    max_tokens: Annotated[int | None, _option("Cut texts at this many tokens.", metavar="N")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    version: Version = None,
    address: Address = None,
    workers: Annotated[
        int | None, _option("Ray Train workers.  [default: one for each GPU, or one]", metavar="N")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train a student on retrieved sentences that a teacher labels."""
    _run("train", locals())


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A trained student: DIR/model.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table with a text column, or one text on each line.")],
    text_column: TextColumn = None,
    out: MaybeParquet = None,
    as_json: Json = False,
) -> None:
    """Label texts with a trained student."""
    _run("predict", locals())


@app.command()
def encode(
    file: Annotated[str, typer.Argument(metavar="FILE", help="One text on each line.")],
    out: Annotated[str, _option("Write the vectors here.", metavar="FILE.npy")],
    encoder: Encoder = None,
    bank: Annotated[str | None, _option("Use this bank's own encoder.", "--bank", metavar="BANK")] = None,
    as_query: Annotated[bool, _option("Use the model's prompt for queries, if it has one.", "--as-query")] = False,
    as_json: Json = False,
) -> None:
    """Write a unit vector for each line of a file."""
    _run("encode", locals())


@app.command()
def export(bank: Bank, out: Parquet, version: Version = None, as_json: Json = False) -> None:
    """Write every sentence with its id, source and URL."""
    _run("export", locals())


@app.command()
def info(bank: Bank, version: Version = None, as_json: Json = False) -> None:
    """Show a bank's size, version and index."""
    _run("info", locals())


@app.command()
def delete(
    bank: Bank,
    ids: Annotated[list[int] | None, _option("A sentence's id; repeatable.", "--id", metavar="ID")] = None,
    sources: Annotated[
        list[str] | None, _option("A file, folder or glob; repeatable.", "--source", metavar="PATH")
    ] = None,
    urls: Annotated[
        list[str] | None, _option("A site, or a URL with *; repeatable.", "--url", metavar="PATTERN")
    ] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Remove sentences from every result of every version, for good."""
    _run("delete", locals())


@app.command()
def compact(
    bank: Bank,
    thorough: Annotated[bool, _option("Also drop earlier versions and interrupted jobs' work.", "--thorough")] = False,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Remove deleted sentences and orphaned files from storage."""
    _run("compact", locals())


@app.command()
def verify(bank: Bank, address: Address = None, as_json: Json = False) -> None:
    """Check a bank's files and index, and name whatever is damaged."""
    if not _run("verify", locals()).ok:
        raise typer.Exit(1)


def main() -> None:
    try:
        app()
    except (SentbankError, OSError) as error:
        sys.exit(f"error: {error}")

"""Ingest's checks on its input, made before anything is written or any worker starts."""

from collections.abc import Sequence
from itertools import islice

from sentbank.bank.cleaning import clean_sentences
from sentbank.bank.documents import read_documents
from sentbank.bank.errors import SentbankError
from sentbank.bank.languages import require_known
from sentbank.bank.ledger import Ledger
from sentbank.bank.settings import IngestSettings
from sentbank.bank.sources import Piece, SourceFile
from sentbank.bank.store import Store
from sentbank.bank.streams import BLOCK_BYTES, extension
from sentbank.bank.tally import Tally

_PROBED_LOCAL_FILES = 32
_PROBED_BATCHES = 64


def check_settings(settings: IngestSettings) -> None:
    if settings.min_bytes < 0 or settings.max_chars < 1 or settings.min_bytes > 4 * settings.max_chars:
        raise SentbankError(
            f"No sentence has at least {settings.min_bytes} bytes and at most {settings.max_chars} characters. "
            "Give a minimum of 0 or more and a larger maximum."
        )
    require_known(settings.languages)


def check_destination(store: Store) -> None:
    with store.reaching():
        if store.fs.isfile(store.root):
            raise SentbankError(f"{store.url} is a file. Name the bank's folder first, and then the sources.")


def new_files(
    files: Sequence[SourceFile], settings: IngestSettings, ledgers: Sequence[Ledger], allow_changed: bool
) -> list[SourceFile]:
    """The files that the bank does not have yet. One that it has in another form is an error unless allowed."""
    history: dict[str, list[tuple[SourceFile, IngestSettings]]] = {}
    for ledger in ledgers:
        for file in ledger.files:
            history.setdefault(file.name, []).append((file, ledger.settings))
    pending = []
    for file in files:
        earlier = history.get(file.name, [])
        differences = [settings.differences(then) for old, then in earlier if file.same_content(old)]
        if "" in differences:
            continue
        if earlier and not allow_changed:
            cause = f"with other settings ({differences[-1]})" if differences else "and has changed since"
            raise SentbankError(
                f"{file.name} is already in the bank {cause}. "
                "Use a new bank, or pass --allow-changed to add what is new and keep what is there."
            )
        pending.append(file)
    return pending


def probe_columns(files: Sequence[SourceFile], settings: IngestSettings) -> None:
    """Read the start of some files, so that a wrong column or format fails now rather than hours in."""
    one_of_each_format = {extension(file.name): file for file in reversed(files)}
    local = [file for file in files[:: -(-len(files) // _PROBED_LOCAL_FILES)] if file.is_local]
    for file in dict.fromkeys([*local, *one_of_each_format.values()]):
        # Asking for a second batch takes a small file to its end, where truncation shows.
        list(islice(read_documents(Piece(file=file), settings, Tally()), 2 if file.weight < 2 * BLOCK_BYTES else 1))


def probe_sentences(files: Sequence[SourceFile], settings: IngestSettings) -> None:
    """Refuse a corpus that is short enough to read here and has no sentence."""
    tally = Tally()
    batches = (batch for file in files for _, batch in read_documents(Piece(file=file), settings, tally))
    for number, batch in enumerate(batches):
        if number == _PROBED_BATCHES or len(clean_sentences(batch["text"].combine_chunks(), settings, tally)[0]):
            return
    raise empty_corpus(files, tally)


def empty_corpus(files: Sequence[SourceFile], tally: Tally) -> SentbankError:
    where = files[0].name + (f" and {len(files) - 1} more file(s)" if len(files) > 1 else "")
    reasons = ", ".join(f"{dropped.rows:,} {reason}" for reason, dropped in tally.items())
    fix = "--language" if "other language" in tally else "--text-column, or pass --lines to keep every line"
    return SentbankError(
        f"The corpus is empty: there is no sentence in {where}{f' (dropped: {reasons})' if reasons else ''}. "
        f"Check the files and {fix}."
    )

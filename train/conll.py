"""CoNLL files: on each line a word, or a number and a word, then at the end its tag. A blank line ends a sentence."""

import os
import re

from sentbank.bank.errors import SentbankError
from sentbank.bank.streams import excerpt, extension, open_input
from sentbank.bank.tables import JSON_LINES, PARQUET, read_lines
from sentbank.bank.urls import Location, public_name
from sentbank.train.tags import in_iob2

ENDINGS = (".conll", ".conll03", ".conll2003", ".iob", ".iob1", ".iob2", ".bio", ".bioes", ".bmes")
_COMMENT = re.compile(r"# [\w.]+ = ")
_TAG = re.compile(r"O|[BIESLUM][-_]\S+|[BIES]", re.IGNORECASE)
_TAGGED_LINE = re.compile(rb"(?m)^\S+(?:[ \t]+\S+)*?[ \t]+(?:O|[BIESLUM]-\S+)[ \t]*\r?$")
_UNNAMED_KIND = "entity"
_SAMPLED_BYTES = 1 << 14


def is_conll(url: Location) -> bool:
    """By its ending, or else by its start: CoNLL files are often called train.txt or eng.train."""
    ending = extension(public_name(url))
    if ending in (*ENDINGS, *JSON_LINES, *PARQUET, ".csv"):
        return ending in ENDINGS
    with open_input(os.fspath(url)) as stream:
        lines = stream.read(_SAMPLED_BYTES).strip().splitlines()
    filled = [line for line in lines if line.strip() and not line.startswith(b"# ")]
    tagged = sum(len(line) < 200 and bool(_TAGGED_LINE.match(line)) for line in filled)
    return len(filled) < len(lines) and tagged > 0.8 * len(filled)


def read_conll(url: Location) -> list[tuple[list[str], list[str]]]:
    """Each sentence's words, and their tags in IOB2 whichever scheme the file uses."""
    name = public_name(url)
    sentences: list[tuple[list[list[str]], list[str]]] = [([], [])]
    for number, line in enumerate(read_lines(url).to_pylist(), start=1):
        cells = [cell.strip(" ") for cell in line.strip(" \t").split("\t" if "\t" in line.strip() else " ")]
        cells = list(filter(None, cells))
        words, tags = sentences[-1]
        if not line.strip() or cells[0] == "-DOCSTART-":
            sentences.append(([], []))
        elif not words and _COMMENT.match(line):
            continue
        elif len(cells) > 1 and _TAG.fullmatch(tag := cells[-1]):
            words.append(cells[:-1])
            tags.append("O" if tag in "Oo" else f"{tag[0].upper()}-{tag[2:] or _UNNAMED_KIND}")
        elif words or not (line.startswith("#") or number == 1):  # A comment opens a sentence, and a header a file.
            raise SentbankError(
                f"Line {number} of {name} is not a word and its tag: {excerpt(line)!r}. "
                "Put the word first, and last a tag such as O, B-PER or I-PER."
            )
    if not any(words for words, _ in sentences):
        raise SentbankError(f"{name} holds no examples. Give a word and its tag on each line.")
    is_numbered = all(len(cells) > 1 and cells[0].isdigit() for words, _ in sentences for cells in words)
    return [_one_word_a_tag([cells[is_numbered] for cells in words], tags) for words, tags in sentences if words]


def _one_word_a_tag(tokens: list[str], tags: list[str]) -> tuple[list[str], list[str]]:
    """Between tabs, a token may be several words, such as "New York"."""
    words, spread = [], []
    for token, tag in zip(tokens, in_iob2(tags), strict=True):
        parts = list(filter(None, token.split(" ")))
        words += parts
        spread += [tag, *[tag.replace("B-", "I-", 1) if tag[0] == "B" else tag] * (len(parts) - 1)]
    return words, spread

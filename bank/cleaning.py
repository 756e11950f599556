"""From documents to clean sentences. Python touches a sentence only if it is unusual."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.languages import in_languages
from sentbank.bank.paragraphs import split_paragraphs
from sentbank.bank.settings import IngestSettings
from sentbank.bank.splitting import split_sentences
from sentbank.bank.strings import flags, matches, rewrite, rows_with, string_bytes
from sentbank.bank.tally import Tally

# Controls that are not spaces, soft hyphens, zero-width spaces, word joiners and byte-order marks.
_INVISIBLE = "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b\u2060\ufeff"
_COLOUR_CODE = r"\x1b\[[0-9;]*m"
_REMOVE_INVISIBLE = re.compile(rf"{_COLOUR_CODE}|[{_INVISIBLE}]").sub
# Latin letters and common punctuation are normal as they stand.
_MAYBE_NOT_NORMAL = r"[^ -~\x{a1}-\x{ac}\x{ae}-\x{2ff}\x{2010}-\x{2027}\x{20ac}\x{2122}]"
# NFC sorts a letter's marks in quadratic time. Unicode holds that 30 are more than any script needs.
_PILE_OF_MARKS = r"(\pM{30})\pM+"
_LONG_CHARS = 10_000
_MIN_LETTER_SHARE = 0.5
_JUNK = {
    "markup or code": r"</[a-zA-Z][a-zA-Z0-9]*>|<[a-zA-Z]+ [a-zA-Z-]+=|\{.*[;=].*\}|\) ?\{$|\);$",
    "broken encoding": r"\x{fffd}|â€[™œ“”˜¦]|Ã[©¨¤¶¼¡³±]",
    "only a link": r"^(https?://|www\.)\S*$",
}


def clean_sentences(documents: pa.Array, settings: IngestSettings, tally: Tally) -> tuple[pa.Array, np.ndarray]:
    """The sentences worth keeping, and the position of each one's document."""
    tally.add("no text", documents.null_count, [])
    documents = documents.fill_null("")
    texts, owners = (documents, np.arange(len(documents))) if settings.lines else split_paragraphs(documents)
    texts = normalise(texts)
    keep = pc.binary_length(texts).to_numpy() > 0
    if settings.languages:
        foreign = keep & ~in_languages(texts, settings.languages)
        tally.add_texts("other language", texts, foreign)
        keep &= ~foreign
    if not keep.all():
        texts, owners = texts.filter(keep), owners[keep]
    if settings.lines or not len(texts):
        return texts, owners

    # The English rules also know the stops of other scripts. Only the abbreviations depend on the language.
    language = settings.languages[0] if len(settings.languages) == 1 else "en"
    sentences, paragraphs = split_sentences(texts, language)
    keep = _passes_filters(sentences, settings, tally)
    return sentences.filter(keep), owners[paragraphs[keep]]


def normalise(texts: pa.Array) -> pa.Array:
    """NFC, without invisible characters, with single plain spaces between words and none around."""
    texts = pc.ascii_trim_whitespace(texts)
    data, offsets = string_bytes(texts)
    spaces = data == ord(" ")
    unusual = rows_with(spaces[1:] & spaces[:-1], offsets) | rows_with((data < 0x20) | (data == 0x7F), offsets)
    unusual |= matches(texts, _MAYBE_NOT_NORMAL, among=rows_with(data >= 0xC2, offsets) & ~unusual)
    return rewrite(texts, unusual, _normalise_one)


def _normalise_one(text: str) -> str:
    text = _REMOVE_INVISIBLE("", text)
    if len(text) > _LONG_CHARS and not unicodedata.is_normalized("NFC", text):
        text = pc.replace_substring_regex(text, _PILE_OF_MARKS, r"\1").as_py()
    return " ".join(unicodedata.normalize("NFC", text).split())


def _passes_filters(sentences: pa.Array, settings: IngestSettings, tally: Tally) -> np.ndarray:
    data, offsets = string_bytes(sentences)
    sizes = np.diff(offsets)
    too_long = sizes > settings.max_chars
    too_long[too_long] = pc.utf8_length(sentences.filter(too_long)).to_numpy() > settings.max_chars

    # Counting the rare bytes is quicker than counting letters. Bytes beyond ASCII count as letters here.
    symbols = np.flatnonzero(((data | 0x20) - np.uint8(ord("a")) > 25) & (data > ord(" ")) & (data < 0x80))
    symbol_counts = np.diff(np.searchsorted(symbols, offsets))
    few_letters = symbol_counts > 0.2 * sizes
    visible = sizes[few_letters] - pc.count_substring(sentences.filter(few_letters), " ").to_numpy()
    few_letters[few_letters] = symbol_counts[few_letters] > (1 - _MIN_LETTER_SHARE) * visible
    beyond_ascii = rows_with(data >= 0xC2, offsets)
    no_ascii_letter = beyond_ascii & ~matches(sentences, "[a-zA-Z]", among=beyond_ascii)
    few_letters |= no_ascii_letter & ~matches(sentences, r"\pL", among=no_ascii_letter)

    verdicts = {"too short": sizes < settings.min_bytes, "too long": too_long, "few letters": few_letters}
    suspects = rows_with(_junk_bytes(data), offsets) | flags(pc.starts_with(sentences, "www."))
    suspects = matches(sentences, "|".join(_JUNK.values()), among=suspects)
    verdicts |= {reason: matches(sentences, pattern, among=suspects) for reason, pattern in _JUNK.items()}
    keep = sizes > 0
    for reason, dropped in verdicts.items():
        tally.add_texts(reason, sentences, keep & dropped)
        keep &= ~dropped
    return keep


def _junk_bytes(data: np.ndarray) -> np.ndarray:
    """Every junk pattern holds one of these, so most sentences need no regular expression."""
    marked = np.zeros(len(data), bool)
    for byte in b"<{;/\xef\xc3":
        marked |= data == byte
    return marked

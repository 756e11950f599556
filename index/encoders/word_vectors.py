"""Reads word vectors in word2vec's or GloVe's text format as a static encoder, weighted by rarity."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.streams import excerpt, line_blocks, open_input, split_lines
from sentbank.index.encoders.static import rarity_weights, write_ready_table, zipf_frequencies

# Every worker holds the table: at 300 dimensions this many words take 600 MB.
MAX_WORDS = 500_000
_UNKNOWN = "[UNK]"
# Two letters of a script that puts no spaces between words: Thai, kana or Han.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}")
_HEADER = re.compile(r"(\d+) (\d+)")


def convert_word_vectors(file: str, folder: Path) -> None:
    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    splitter = pre_tokenizers.BertPreTokenizer()
    ids: dict[str, int] = {}
    first_words: list[str] = []
    blocks = []
    for words, vectors in _read(file):
        first_words += words[: 1000 - len(first_words)]
        kept = []
        for row, word in enumerate(map(normalizer.normalize_str, words)):
            # The first spelling is the commonest. An entry that text would be split within could never be found.
            if (
                len(ids) < MAX_WORDS
                and word not in ids
                and [piece for piece, _ in splitter.pre_tokenize_str(word)] == [word]
            ):
                ids[word] = len(ids)
                kept.append(row)
        blocks.append(vectors[kept])
        if len(ids) == MAX_WORDS:
            notice(f"Using the first {MAX_WORDS:,} words of {file}.")
            break
    if not ids:
        _refuse(file, "it has no words")
    rows = np.vstack([*blocks, np.zeros_like(blocks[0], shape=(1, blocks[0].shape[1]))])

    if len(first_words) > 20 and first_words == sorted(first_words):
        notice(f"{file} is in alphabetical order, which says nothing of frequency, so all words weigh the same.")
        frequencies = np.full(len(ids), 1 / len(ids))
    else:
        frequencies = zipf_frequencies(len(ids))
    rows[:-1] *= rarity_weights(frequencies)[:, None]

    if sum(map(bool, map(_UNSPACED.search, ids))) > len(ids) / 10:
        # The likeliest way to divide text into the file's own words, so no segmenter or dictionary is needed.
        scores = np.log(frequencies).tolist()
        tokenizer = Tokenizer(models.Unigram([*zip(ids, scores, strict=True), (_UNKNOWN, 0.0)], len(ids)))
    else:
        tokenizer = Tokenizer(models.WordLevel(ids | {_UNKNOWN: len(ids)}, _UNKNOWN))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    write_ready_table(file, folder, tokenizer, rows, max_tokens=0)


def _read(file: str) -> Iterator[tuple[list[str], np.ndarray]]:
    """Blocks of words and their vectors."""
    dimensions = promised = 0
    skipped: list[str | bytes] = []  # word2vec cuts long words in the middle of a character.
    with open_input(file) as stream:
        start = stream.read(4096)
    if b"\0" in start or start.decode(errors="replace").count("\ufffd") > 100:
        _refuse(file, "it is not UTF-8 text")
    with open_input(file) as stream:
        for block in line_blocks(stream, file, lambda _, line: skipped.append(line[:1])):
            lines = pc.utf8_rtrim(pc.replace_substring(split_lines(block), "\t", " "), " ")
            lines = lines.filter(pc.not_equal(lines, ""))
            if len(lines) and not dimensions:
                if header := _HEADER.fullmatch(first := lines[0].as_py()):
                    promised, dimensions, lines = int(header[1]), int(header[2]), lines[1:]
                else:
                    dimensions = first.count(" ")
                if dimensions < 2:
                    _refuse(file, f"it begins {excerpt(first)!r}")
            if len(lines):
                promised -= len(lines)
                yield _parse(file, lines, dimensions)
    if promised > len(skipped):
        _refuse(file, f"it ends {promised - len(skipped):,} words sooner than its first line says")


def _parse(file: str, lines: pa.LargeStringArray, dimensions: int) -> tuple[list[str], np.ndarray]:
    # From the right, since a few of GloVe's words have spaces in them.
    fields = pc.split_pattern(lines, " ", max_splits=dimensions, reverse=True)
    if len(short := np.flatnonzero(fields.value_lengths().to_numpy() <= dimensions)):
        _refuse(file, f"the line {excerpt(lines[short[0]].as_py())!r} has fewer than {dimensions} numbers")
    try:
        vectors = pc.list_slice(fields, 1).flatten().cast(pa.float32()).to_numpy().reshape(-1, dimensions)
    except pa.ArrowInvalid as error:
        _refuse(file, excerpt(str(error)))
    return pc.list_element(fields, 0).to_pylist(), vectors


def _refuse(file: str, problem: str) -> NoReturn:
    raise SentbankError(
        f"Cannot read the encoder {file} as word vectors: {problem}. Give a model's folder, or a text file with a word "
        "and its numbers on each line, as word2vec (not binary), fastText (.vec) and GloVe write them."
    )

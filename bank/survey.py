"""What ingest would make of some sources, judged from the start of a few of their files."""

import time
from contextlib import closing
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sentbank.bank.cleaning import clean_sentences
from sentbank.bank.documents import read_documents
from sentbank.bank.keys import KEYED_ID, sentence_keys, unique_keys
from sentbank.bank.preflight import check_settings, empty_corpus
from sentbank.bank.settings import IngestSettings
from sentbank.bank.sources import Piece, SourceFile, list_files
from sentbank.bank.streams import extension, is_seekable, open_input
from sentbank.bank.strings import string_bytes
from sentbank.bank.tables import PARQUET
from sentbank.bank.tally import Tally

_FILES = 32
_BATCHES = 12
# The first batches may come out of what a reader took in to begin with.
_FIRST_STEADY = 4
_SAMPLE = 8192
# All of ingest, over reading, cleaning and hashing.
_WHOLE_OVER_FIRST_PASS = 1.4


@dataclass(frozen=True)
class Survey:
    files: int
    source_bytes: int
    sentences: int
    text_bytes: int
    stored_bytes: int
    core_seconds: float
    sample: pa.Array


def survey(sources: list[str], settings: IngestSettings) -> Survey:
    check_settings(settings)
    files, tally = list_files(sources, None), Tally()
    sizes = np.array([max(1, file.size) for file in files], float)
    # Files are drawn by size, so that each draw stands for the same number of bytes.
    drawn = np.searchsorted(sizes.cumsum(), (np.arange(_FILES) + 0.5) * sizes.sum() / _FILES)
    chosen, draws = np.unique(drawn, return_counts=True)
    weights = draws * sizes.sum() / _FILES / sizes[chosen]
    if len(files) <= _FILES:
        chosen, weights = np.arange(len(files)), np.ones(len(files))

    samples, scales, seconds = [], [], 0.0
    for number, weight in zip(chosen, weights, strict=True):
        sentences, scale, file_seconds = _try_file(files[number], settings, tally)
        samples.append(sentences)
        scales.append(np.full(len(sentences), weight * scale))
        seconds += weight * file_seconds
    texts, scale_of = pa.concat_arrays(samples), np.concatenate(scales)
    if not len(texts):
        raise empty_corpus(files, tally)

    distinct = np.sort(unique_keys(sentence_keys(texts))[1])
    texts, scale_of = texts.take(distinct), scale_of[distinct]
    data, offsets = string_bytes(texts)
    count, text_bytes = round(scale_of.sum()), round(scale_of @ np.diff(offsets))
    compression = len(pa.compress(pa.py_buffer(data), "zstd")) / len(data)
    rows = np.random.default_rng(0).choice(len(texts), min(_SAMPLE, len(texts)), p=scale_of / scale_of.sum())
    return Survey(
        files=len(files),
        source_bytes=sum(file.size for file in files),
        sentences=count,
        text_bytes=text_bytes,
        stored_bytes=round(text_bytes * compression) + count * (KEYED_ID.itemsize + 2),
        core_seconds=seconds * _WHOLE_OVER_FIRST_PASS,
        sample=texts.take(rows),
    )


def _try_file(file: SourceFile, settings: IngestSettings, tally: Tally) -> tuple[pa.Array, float, float]:
    """Some of a file's sentences, how many times as many it has, and the seconds that a first pass over it takes."""
    start = time.process_time()
    batches, total_bytes = _read_start(file, settings, tally)
    reading = (time.process_time() - start) * total_bytes / max(1, sum(batch.nbytes for batch in batches))
    start = time.process_time()
    tried = pa.concat_arrays([pa.array([], pa.large_string()), *batches[: _BATCHES : _BATCHES // 2]])
    sentences, scale = clean_sentences(tried, settings, tally)[0], total_bytes / tried.nbytes if len(tried) else 0
    sentence_keys(sentences)
    return sentences, scale, reading + (time.process_time() - start) * scale


def _read_start(file: SourceFile, settings: IngestSettings, tally: Tally) -> tuple[list[pa.Array], float]:
    """The first batches of a file's documents, and the bytes of all its batches."""
    rows = None
    if extension(file.name) in PARQUET and is_seekable(file.name):
        with open_input(file.url) as stream:
            rows = pq.read_metadata(stream).num_rows
    stored: list[BinaryIO] = []
    batches: list[pa.Array] = []
    positions = []
    with closing(read_documents(Piece(file=file), settings, tally, on_open=stored.append)) as documents:
        for _, table in documents:
            batches.append(table["text"].combine_chunks())
            positions.append(stored[0].tell())
            if len(batches) < _BATCHES:
                continue
            if rows is not None:
                return batches, sum(batch.nbytes for batch in batches) * rows / sum(map(len, batches))
            # Readers run ahead of their batches, by about as much at each.
            passed = positions[-1] - positions[_FIRST_STEADY]
            if passed >= min(file.size / 100, 1 << 20) and positions[-1] < file.size:
                return batches, sum(batch.nbytes for batch in batches[_FIRST_STEADY + 1 :]) * file.size / passed
    return batches, sum(batch.nbytes for batch in batches)

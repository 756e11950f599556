"""The files that queries come from: long lists to stream, and a task's dev and test sets."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.bank.store import Store, filesystem
from sentbank.bank.streams import extension, line_blocks, open_input, reading, split_lines
from sentbank.bank.tables import refusal
from sentbank.bank.urls import is_http, public_name
from sentbank.index.encoders.inputs import Texts, text_array
from sentbank.index.npy import read_header

_HELD_OUT_NAMES = ("dev", "val", "valid", "validation", "test")
_TRAIN_NAME = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])(?=[^/]*$)")
_VECTOR_ROWS = 8192


def query_blocks(texts: Texts, file: str | None) -> Iterator[pa.Array | np.ndarray]:
    """The texts, then the file's lines or vectors, a block at a time. The first query is read at once."""
    blocks: Iterator[pa.Array | np.ndarray] = iter([text_array(texts)])
    if file is not None:
        blocks = chain(blocks, _vectors(file) if extension(public_name(file)) == ".npy" else _lines(file))
    blank = 0
    for block in blocks:
        if isinstance(block, np.ndarray) or pc.any(pc.not_equal(pc.utf8_trim_whitespace(block), "")).as_py():
            return chain([pa.nulls(blank, pa.large_string()), block], blocks)
        blank += len(block)
    raise SentbankError("There is nothing to search for. Give a sentence, or --queries with one on each line.")


def _lines(file: str) -> Iterator[pa.Array]:
    name = public_name(file)
    with open_input(file) as stream:
        yield from map(split_lines, line_blocks(stream, name, refusal(name)))


def _vectors(file: str) -> Iterator[np.ndarray]:
    with open_input(file) as stream:
        try:
            shape, by_column, kind = read_header(stream)
            rows, dimensions = shape if len(shape) > 1 else (1, *shape)
            step = max(1, rows) if by_column else _VECTOR_ROWS
            for start in range(0, rows, step):
                count = min(step, rows - start)
                values = np.frombuffer(stream.read(count * dimensions * kind.itemsize), kind)
                yield values.reshape(count, dimensions, order="F" if by_column else "C")
        except ValueError as error:
            raise SentbankError(
                f"{public_name(file)} is not a whole .npy file with a vector in each row ({error}). Save it again."
            ) from None


def held_out_files(train: str, given: Sequence[str]) -> list[str]:
    """The given files, and any that are named as `train` is but with dev, test or the like in place of "train"."""
    known, found = {Store(file) for file in (train, *given)}, []
    for name in () if is_http(train) else _HELD_OUT_NAMES:
        fs, path = filesystem(file := _TRAIN_NAME.sub(name, train))
        with reading(public_name(file)):
            found += [file] if Store(file) not in known and fs.isfile(path) else []
    if found:
        notice(f"Leaving out the sentences of {' and '.join(map(public_name, found))}; --keep-held-out keeps them.")
    elif not given:
        notice("No dev or test file was found beside --train, so none is left out. Name them with --dev and --test.")
    return [*given, *found]

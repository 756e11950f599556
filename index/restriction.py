"""Which rows of a shard a search may return.

Deletions, sources and lengths become a bitmap that FAISS applies as it scans. Language is not stored and takes long to
detect, so it is found only for the rows that a scan turns up, and remembered in this machine's cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

import numpy as np
import xxhash

from sentbank.bank.cache import cache_folder
from sentbank.bank.languages import language_of
from sentbank.bank.parts import is_among
from sentbank.index.records import Records

_LANGUAGE_CODE = np.dtype("S4")
_LANGUAGE_SAMPLE = 128
_DETECTION_BATCH = 16_384


@dataclass(frozen=True)
class Restriction:
    """It comes with every call, so that a restarted actor cannot forget it. `deleted` holds sorted ids."""

    deleted: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64), compare=False)
    sources: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    min_chars: int | None = None
    max_chars: int | None = None
    stride: int = 1  # Above 1, only a sample of the rows is allowed.
    # Stands for `deleted` when restrictions are compared.
    _digest: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_digest", xxhash.xxh3_128_intdigest(self.deleted.data))


def names_source(pattern: str, source: str) -> bool:
    """Whether a name or glob is the source's whole path, or some of the steps in it."""
    steps = f"/{pattern.strip('/')}/"
    return steps in f"/{source}/" or fnmatchcase(f"/{source}/", f"*{steps}*")


class Admission:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._stored_bits = lru_cache(maxsize=8)(lambda restriction: _stored_bits(records, restriction))

    def bits(self, restriction: Restriction) -> np.ndarray | None:
        """A bit for each row that is not known to be ruled out, or None if no row is."""
        bits = self._stored_bits(replace(restriction, stride=1) if restriction.stride > 1 else restriction)
        if not restriction.languages and restriction.stride == 1:
            return bits
        possible = np.zeros(self._records.files.rows, bool)
        possible[:: restriction.stride] = True
        if restriction.languages:
            possible &= _has_code(self._languages, ["", *restriction.languages])
        return _packed(possible) if bits is None else _packed(possible) & bits

    def rows(self, restriction: Restriction) -> np.ndarray:
        """The rows that pass everything but the languages."""
        bits = self._stored_bits(restriction)
        if bits is None:
            return np.arange(self._records.files.rows)
        return np.flatnonzero(np.unpackbits(bits, bitorder="little"))

    def count(self, restriction: Restriction) -> float:
        """How many rows pass: exactly, unless there are languages, whose share is taken from a sample."""
        bits = self._stored_bits(restriction)
        count = self._records.files.rows if bits is None else int(np.bitwise_count(bits).sum())
        if not (restriction.languages and count):
            return count
        sample = self.rows(restriction)[:: -(-count // _LANGUAGE_SAMPLE)]
        return count * float(self.in_languages(sample, restriction.languages).mean())

    def in_languages(self, rows: np.ndarray, languages: Sequence[str]) -> np.ndarray:
        unknown = np.unique(rows[_has_code(self._languages[rows], [""])])
        for start in range(0, len(unknown), _DETECTION_BATCH):
            batch = unknown[start : start + _DETECTION_BATCH]
            texts = self._records.texts(self._records.entries(batch)).to_pylist()
            self._languages[batch] = list(map(language_of, texts))
        return _has_code(self._languages[rows], languages)

    @cached_property
    def _languages(self) -> np.ndarray:
        """Each row's language, or nothing. Processes share the file: whichever writes a row writes the same."""
        files = self._records.files
        with (cache_folder("languages") / files.records.checksum).open("a+b") as file:
            file.truncate(files.rows * _LANGUAGE_CODE.itemsize)
            return np.asarray(np.memmap(file, _LANGUAGE_CODE, "r+"))


def _stored_bits(records: Records, restriction: Restriction) -> np.ndarray | None:
    allowed = np.ones(records.files.rows, bool)
    if len(restriction.deleted):
        allowed &= ~is_among(records.column("id"), restriction.deleted)
    if patterns := restriction.sources:
        named = np.array([any(names_source(p, name) for p in patterns) for name in records.sources.to_pylist()])
        allowed &= named[records.column("source")] if named.any() else False
    if restriction.min_chars and allowed.any():
        allowed &= records.lengths >= restriction.min_chars
    if restriction.max_chars is not None and allowed.any():
        allowed &= records.lengths <= restriction.max_chars
    return None if allowed.all() else _packed(allowed)


def _has_code(codes: np.ndarray, languages: Sequence[str]) -> np.ndarray:
    # As integers, which compare many times faster than strings.
    return np.isin(codes.view("u4"), np.array(languages, _LANGUAGE_CODE).view("u4"), kind="sort")


def _packed(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little")

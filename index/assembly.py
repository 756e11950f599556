"""Writing one shard from codes. Text and fine codes pass through temporary files, so memory stays small."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from sentbank.bank.cache import cache_folder
from sentbank.bank.manifest import Part
from sentbank.bank.parts import deleted_ids, is_among, read_part
from sentbank.bank.store import Blob, Record, Store
from sentbank.bank.strings import from_bytes, string_bytes
from sentbank.bank.workers import read_receipts
from sentbank.index.blocks import block_checksums
from sentbank.index.codebook import load_codebook
from sentbank.index.coding import Codes
from sentbank.index.faiss_files import write_scan
from sentbank.index.generation import INDEX_FOLDER, IdRange, ShardFiles
from sentbank.index.records import ENTRY
from sentbank.index.stored_codes import fresh_codes, live_codes

_COPY_ROWS = 1 << 16
Ranged = TypeVar("Ranged", Part, Codes, ShardFiles)


class Assembly(Record):
    """A shard to write: a range of ids, the parts with their text, and their codes, fresh or in older shards."""

    first_id: int
    end_id: int
    parts: tuple[Part, ...]
    codes: tuple[Codes, ...] = Field(exclude=True)  # Where they lie changes neither the shard nor its receipt's name.
    shards: tuple[ShardFiles, ...]

    @classmethod
    def of(
        cls, first_id: int, end_id: int, parts: Sequence[Part], codes: Sequence[Codes], shards: Sequence[ShardFiles]
    ) -> "Assembly":
        def within(items: Sequence[Ranged]) -> tuple[Ranged, ...]:
            return tuple(item for item in items if item.first_id < end_id and item.end_id > first_id)

        return cls(first_id=first_id, end_id=end_id, parts=within(parts), codes=within(codes), shards=within(shards))

    @property
    def whole_codes(self) -> list[Codes]:
        """Those that no other shard needs."""
        return [
            unit for unit in self.codes if unit.rows and self.first_id <= unit.first_id and unit.end_id <= self.end_id
        ]


class Assembled(Record):
    shard: ShardFiles | None  # None if the range has no live sentence.
    absorbed: tuple[IdRange, ...] = ()  # The units of encoding that no longer need a file of their own.


def assemble(store: Store, codebook_file: Blob, unit: Assembly) -> Assembled:
    codebook = load_codebook(store, codebook_file)
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as name:
        scratch = Path(name)
        with (scratch / "codes").open("wb") as file:
            file.writelines(coded.view(np.uint8).data for coded in _live_codes(store, codebook_file, unit))
            if file.tell() == 0:
                return Assembled(shard=None)
        coded = np.memmap(scratch / "codes", codebook.coded_type, "r")
        ids, lists = np.array(coded["id"]), np.array(coded["list"])
        order = np.lexsort((ids, lists))
        with (scratch / "scan").open("wb") as file:
            write_scan(file, codebook, lists[order], coded["scan"][order])
        with (scratch / "records").open("wb") as file:
            text_bytes = _write_records(file, scratch / "text", store, unit.parts, ids[order], coded["fine"], order)
        shard = ShardFiles(
            first_id=unit.first_id,
            end_id=unit.end_id,
            rows=len(ids),
            scan=store.put_file(INDEX_FOLDER, ".faiss", scratch / "scan"),
            records=store.put_file(INDEX_FOLDER, ".records", scratch / "records"),
            block_checksums=store.put(INDEX_FOLDER, ".checksums", block_checksums(scratch / "records")),
            text_bytes=text_bytes,
        )
    absorbed = (IdRange(first_id=codes.first_id, end_id=codes.end_id, rows=codes.rows) for codes in unit.whole_codes)
    return Assembled(shard=shard, absorbed=tuple(absorbed))


def absorbed_codes(store: Store, folder: str) -> dict[tuple[int, int], Codes]:
    """The codes that lie in the shards whose receipts are in `folder`, by their range of ids."""
    return {
        (unit.first_id, unit.end_id): Codes(**dict(unit), file=receipt.shard)
        for receipt in read_receipts(store, folder, Assembled).values()
        for unit in receipt.absorbed
        if receipt.shard
    }


def _live_codes(store: Store, codebook_file: Blob, unit: Assembly) -> Iterator[np.ndarray]:
    deleted, fresh = deleted_ids(store), fresh_codes(store, codebook_file, unit.codes)
    for coded in chain(live_codes(store, codebook_file, unit.shards), fresh):
        ids = coded["id"]
        wanted = (ids >= unit.first_id) & (ids < unit.end_id) & ~is_among(ids, deleted)
        yield coded if wanted.all() else coded[wanted]


def _write_records(
    file: BinaryIO,
    spill: Path,
    store: Store,
    parts: Sequence[Part],
    ids: np.ndarray,
    fine: np.ndarray,
    order: np.ndarray,
) -> int:
    """`ids` are in row order and `fine[order]` is too. Returns the size of the text."""
    sorted_ids = np.sort(ids)
    texts, sources = _spill_sentences(spill, store, parts, sorted_ids)
    if len(texts) != len(ids):
        raise RuntimeError(f"{len(ids)} codes for {len(texts)} sentences")
    places = np.searchsorted(sorted_ids, ids)
    lengths = np.diff(string_bytes(texts)[1])[places]
    entries = np.empty(len(ids), ENTRY)
    entries["id"], entries["source"] = ids, sources.indices.to_numpy()[places]
    entries["text_start"], entries["text_bytes"] = np.cumsum(lengths) - lengths, lengths
    file.write(entries.data)
    batches = [slice(start, start + _COPY_ROWS) for start in range(0, len(ids), _COPY_ROWS)]
    # As plain bytes, because NumPy copies structured records a field at a time.
    records = fine.view(np.dtype((np.void, fine.itemsize)))
    file.writelines(records[order[batch]].tobytes() for batch in batches)
    file.writelines(string_bytes(texts.take(places[batch]))[0].data for batch in batches)
    file.write(json.dumps(sources.dictionary.to_pylist()).encode())
    return int(lengths.sum())


def _spill_sentences(
    spill: Path, store: Store, parts: Sequence[Part], sorted_ids: np.ndarray
) -> tuple[pa.LargeStringArray, pa.DictionaryArray]:
    """The texts, mapped from `spill`, and the sources of these ids."""
    lengths, sources = [np.zeros(1, np.int64)], []
    with spill.open("wb") as file:
        for part in parts:
            sentences = read_part(store, part, ["id", "text", "source"])
            sentences = sentences.filter(is_among(sentences["id"].to_numpy(), sorted_ids))
            data, offsets = string_bytes(sentences["text"].combine_chunks())
            file.write(data.data)
            lengths.append(np.diff(offsets))
            sources.append(sentences["source"].combine_chunks().dictionary_encode())
    texts = from_bytes(np.memmap(spill, np.uint8, "r"), np.cumsum(np.concatenate(lengths)))
    return texts, pa.chunked_array(sources).unify_dictionaries().combine_chunks()

"""The shape of an index: how many lists it has and how long its codes are, chosen or asked for."""

import re

from pydantic import ByteSize, TypeAdapter, ValidationError

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record

# These bound a sentence's cost by default: 48 bytes of scan code in memory, and 192 of fine code on disk.
_SUBSPACES = (96, 64, 48, 32, 24, 16)
_MAX_DIMENSIONS = 384
_MAX_LISTS = 1 << 20
_ROW_BYTES = 8
_FACTORY = re.compile(
    r"(?:(?:PCAR?|OPQ\d+_)(?P<dimensions>\d+),|OPQ\d+,)?IVF(?P<lists>\d+)(?:_HNSW\d*)?,"
    r"PQ(?P<subspaces>\d+)(?:x(?P<bits>4|8)(?:fsr?)?)?(?:np)?"
)


class Layout(Record):
    dimensions: int  # After the rotation.
    lists: int
    subspaces: int
    bits: int = 4

    @property
    def scan_bytes(self) -> int:
        return self.subspaces * self.bits // 8

    @property
    def shard_rows(self) -> int:
        """Every shard repeats the centroids and pads every list, which lists this long make negligible."""
        return max(1 << 20, 512 * self.lists)

    def memory_bytes(self, sentences: int, shards: int | None = None) -> int:
        """What search holds in memory, over all shards."""
        each_shard = self.lists * (4 * self.dimensions + 16 * self.scan_bytes)
        return sentences * (self.scan_bytes + _ROW_BYTES) + (shards or -(-sentences // self.shard_rows)) * each_shard

    def __str__(self) -> str:
        return f"PCA{self.dimensions},IVF{self.lists},PQ{self.subspaces}{'x4fsr' if self.bits == 4 else ''}"


class Sizing(Record):
    """What a user has asked of the layout: a FAISS factory string, a memory budget, or nothing."""

    factory: str | None = None
    memory_bytes: int | None = None

    @classmethod
    def given(cls, factory: str | None, memory: str | int | None) -> "Sizing | None":
        """None if neither is given. The factory `auto` asks for the default."""
        if factory is not None and memory is not None:
            raise SentbankError("Give --factory or --memory, not both: a factory string fixes the memory.")
        if memory is not None:
            return cls(memory_bytes=parse_bytes("--memory", memory))
        if factory is None:
            return None
        return cls() if factory == "auto" else cls(factory=_parse(factory).string)

    def check_shards(self, layout: Layout, sentences: int, shards: int | None) -> None:
        if shards and self.memory_bytes and (needed := layout.memory_bytes(sentences, shards)) > self.memory_bytes:
            raise SentbankError(
                f"{shards:,} shards would hold {needed:,} bytes, past the budget of {self.memory_bytes:,}. "
                "Give fewer --shards or another --memory."
            )

    def layout(self, encoder_dimensions: int, sentences: int, *, whole: bool = False) -> Layout:
        """With `whole`, no dimension is dropped."""
        if self.factory:
            return _from_factory(self.factory, encoder_dimensions)
        for subspaces in _SUBSPACES:
            layout = _usual(
                encoder_dimensions if whole else min(encoder_dimensions, _MAX_DIMENSIONS), sentences, subspaces
            )
            if self.memory_bytes is None or layout.memory_bytes(sentences) <= self.memory_bytes:
                return layout
        raise SentbankError(
            f"{sentences:,} sentences need at least {layout.memory_bytes(sentences):,} bytes of memory, "
            f"and the budget is {self.memory_bytes:,}. Give a larger --memory."
        )


def parse_bytes(setting: str, size: str | int) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise SentbankError(f"{setting} is a size such as 500MB or 40GiB, not {size!r}.") from None


def sample_size(layout: Layout, sentences: int) -> int:
    """How many vectors to train a codebook on."""
    return min(sentences, max(2048, 32 * layout.lists, 32 << layout.bits))


def _usual(dimensions: int, sentences: int, most_subspaces: int) -> Layout:
    # The power of two at or below the square root balances assigning to lists against scanning them.
    lists = min(65_536, 1 << (sentences.bit_length() - 1) // 2)
    width = -(-dimensions // most_subspaces)
    subspaces = min(most_subspaces, 8 * -(-dimensions // (8 * width)))
    return Layout(dimensions=subspaces * width, lists=lists, subspaces=subspaces)


def _parse(factory: str) -> re.Match[str]:
    if parts := _FACTORY.fullmatch(factory.replace(" ", "")):
        return parts
    raise SentbankError(
        f"--factory {factory!r} is not an IVF-PQ string. Give one such as IVF4096,PQ48 or PCA256,IVF4096,PQ64x4fs: "
        "codes of 4 or 8 bits, and no refinement step, since sentbank adds its own."
    )


def _from_factory(factory: str, encoder_dimensions: int) -> Layout:
    given = {name: int(value) for name, value in _parse(factory).groupdict().items() if value}
    layout = Layout(**{"dimensions": encoder_dimensions, "bits": 8, **given})
    if not 1 <= layout.lists <= _MAX_LISTS:
        raise SentbankError(f"--factory {factory} must have from 1 to {_MAX_LISTS:,} lists.")
    # The usual layout pads a vector with zeros, to fill its subspaces.
    if not 1 <= layout.dimensions <= (most := _usual(encoder_dimensions, 1, _SUBSPACES[0]).dimensions):
        raise SentbankError(f"--factory {factory} must keep from 1 to {most} dimensions.")
    if layout.subspaces == 0 or layout.subspaces % 2 or layout.dimensions % layout.subspaces:
        raise SentbankError(
            f"In --factory {factory}, the number after PQ must be even and divide {layout.dimensions} dimensions."
        )
    return layout

"""What the manifest records about an index."""

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest, newest_version, read_ids
from sentbank.bank.store import Blob, Record, Store
from sentbank.index.encoders.load import EncoderFiles
from sentbank.index.encoders.spec import TABLE_FILE
from sentbank.index.layout import Layout, Sizing
from sentbank.index.plans import Tuning

INDEX_FOLDER = "index"


class Space(Record):
    """The encoder and codebook that a generation's shards share. Changing either means encoding everything again."""

    name: str
    revision: str
    model: EncoderFiles  # Empty if the user gave vectors and did not name their encoder.
    table: EncoderFiles | None  # A static encoder distilled from the model, which then does the encoding.
    vectors: str | None  # The fingerprint of the user's own vectors, if the index was built from those.
    dimensions: int
    codebook: Blob
    layout: Layout
    sizing: Sizing
    trained_on: int  # The bank's sentences at the time.
    spares: tuple[Blob, ...]  # Second copies of the table and the codebook, which cannot be made again exactly.

    @property
    def encoder(self) -> EncoderFiles:
        return self.table or self.model

    @property
    def is_static(self) -> bool:
        return TABLE_FILE in self.encoder

    @property
    def lists(self) -> int:
        return self.layout.lists

    def is_outgrown(self, sentences: int) -> bool:
        """Four times the size calls for twice the lists. Building anew only then adds little to the total cost."""
        budget = self.sizing.memory_bytes
        return sentences >= 4 * self.trained_on or (budget is not None and self.layout.memory_bytes(sentences) > budget)


class IdRange(Record):
    """`rows` sentences with `first_id <= id < end_id`."""

    first_id: int
    end_id: int
    rows: int

    def among(self, sorted_ids: np.ndarray) -> np.ndarray:
        """Those of the ids that fall in this range."""
        return sorted_ids[slice(*np.searchsorted(sorted_ids, [self.first_id, self.end_id]))]


class ShardFiles(IdRange):
    scan: Blob
    records: Blob
    block_checksums: Blob
    text_bytes: int


class Generation(Record):
    space: Space
    shards: tuple[ShardFiles, ...]
    end_id: int  # Sentences from this id on are not indexed yet.
    tuning: Tuning
    work: str  # The folder in which the build kept its unfinished work.

    @classmethod
    def of(cls, manifest: Manifest) -> "Generation | None":
        return None if manifest.index is None else cls.model_validate(manifest.index)

    @classmethod
    def required(cls, store: Store, manifest: Manifest) -> "Generation":
        if (generation := cls.of(manifest)) is None:
            is_old = manifest.version < newest_version(store)
            fix = "Give a later --version" if is_old else f"Build one with `sentbank index {store.url}`"
            raise SentbankError(f"Version {manifest.version} of the bank at {store.url} has no index. {fix}.")
        return generation

    def unindexed(self, store: Store, manifest: Manifest) -> int:
        """How many live sentences were appended since the index was built."""
        rows = sum(part.rows for part in manifest.parts if part.first_id >= self.end_id)
        if not rows:
            return 0
        deleted = read_ids(store, manifest.deletions)
        return rows - len(IdRange(first_id=self.end_id, end_id=manifest.next_id, rows=rows).among(deleted))

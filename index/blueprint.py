"""What a new generation is made from, and when the present one has to give way to it."""

from dataclasses import dataclass

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import read_part
from sentbank.bank.progress import notice
from sentbank.bank.store import Store, fingerprint
from sentbank.index.encoders.load import load_encoder
from sentbank.index.encoders.spec import EncoderSpec
from sentbank.index.generation import Space
from sentbank.index.layout import Layout, Sizing
from sentbank.index.vector_files import VectorFiles, VectorSlice
from sentbank.index.wanted import Wanted

_CHECKED_SLICES = 8
_CHECKED_VECTORS = 16
_LEAST_COSINE = 0.95


@dataclass(frozen=True)
class Blueprint:
    """What a call asked for. Whatever is None stays as the bank has it."""

    wanted: Wanted | None
    vectors: VectorFiles | None
    sizing: Sizing | None

    @property
    def fingerprint(self) -> str:
        encoder = self.wanted and (self.wanted.revision, self.wanted.name.static)
        return fingerprint(encoder, self.vectors and self.vectors.fingerprint, self.sizing)

    @property
    def dimensions(self) -> int:
        if self.vectors:
            return self.vectors.dimensions
        assert self.wanted is not None
        return EncoderSpec.read(self.wanted.model).dimensions

    def layout(self, sentences: int) -> Layout:
        # What dropped dimensions would have added can be made up for only by encoding again.
        return (self.sizing or Sizing()).layout(self.dimensions, sentences, whole=not self.wanted)

    def difference(self, space: Space) -> str | None:
        """How the present generation is not what was asked for."""
        if self.vectors and self.vectors.fingerprint != space.vectors:
            return "The index was not built from these vectors"
        if self.wanted and not self.wanted.matches(space):
            return f"The index was built with another encoder or revision ({space.name})"
        if self.sizing and self.sizing != space.sizing:
            return "The index was built with another --factory or --memory"
        return None

    def completed(self, store: Store, space: Space, *, intact: bool = True) -> "Blueprint":
        """With what was not asked for taken from the present generation, whose files may not be `intact`."""
        wanted = self.wanted
        if not (wanted or self.vectors or space.encoder):
            raise SentbankError(
                "This index was built from given vectors and has no encoder to go on with. "
                "Give --vectors for all of the bank's sentences, or an --encoder."
            )
        # Other vectors may come from another model.
        if not wanted and space.encoder and (not self.vectors or self.vectors.fingerprint == space.vectors):
            wanted = Wanted.as_before(store, space) if intact else Wanted.named(space.name)
        return Blueprint(wanted, self.vectors, self.sizing or space.sizing)

    def check(self, store: Store, manifest: Manifest) -> None:
        """Refuse what cannot be built, before any work."""
        self.layout(manifest.sentences)
        if not self.vectors:
            assert self.wanted is not None
            self.wanted.require_readable(store, manifest)
            return
        units = self.vectors.slices(store, manifest)
        if not self.wanted:
            notice("No --encoder names the model of these vectors, so the index can be searched by vector only.")
        elif self.wanted.name.static:
            raise SentbankError("A table that is yet to be distilled cannot have made --vectors. Name their model.")
        else:
            for number in np.unique(np.linspace(0, len(units) - 1, _CHECKED_SLICES, dtype=int)):
                _require_made_by(self.wanted, store, units[number])


def _require_made_by(wanted: Wanted, store: Store, unit: VectorSlice) -> None:
    ids, vectors = next(unit.batches(store))
    sentences = read_part(store, unit.parts[0], ["id", "text"])
    ids = ids[ids < unit.parts[0].end_id]
    chosen = np.unique(np.linspace(0, len(ids) - 1, _CHECKED_VECTORS, dtype=int))
    own = load_encoder(wanted.model, True).encode(
        sentences["text"].take(np.searchsorted(sentences["id"].to_numpy(), ids[chosen]))
    )
    if own.shape[1] != vectors.shape[1] or (own * vectors[chosen]).sum(axis=1).mean() < _LEAST_COSINE:
        raise SentbankError(
            f"The vectors in {unit.rows.file.name} are not what {wanted.name} gives for the bank's sentences. "
            "Check the model, and that the rows are in the order of `sentbank export`."
        )

"""Which encoder a build is to use."""

from dataclasses import dataclass, replace
from pathlib import Path

from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.store import Store
from sentbank.index.encoders import readable
from sentbank.index.encoders.distill import require_distillable
from sentbank.index.encoders.load import fetch_encoder
from sentbank.index.encoders.prepare import EncoderName, prepare_model
from sentbank.index.encoders.spec import EncoderSpec
from sentbank.index.generation import Space


@dataclass(frozen=True)
class Wanted:
    """The encoder to index with. `model` is a local encoder folder."""

    name: EncoderName
    revision: str
    model: Path

    @classmethod
    def named(cls, encoder: str) -> "Wanted":
        name = EncoderName.parse(encoder)
        model, revision = prepare_model(name.model)
        if EncoderSpec.read(model).kind == "static":
            name = replace(name, static=False)  # A ready-made table is the model; there is nothing to distil.
        if name.static:
            require_distillable(model)
        return cls(name, revision, model)

    @classmethod
    def as_before(cls, store: Store, space: Space) -> "Wanted":
        """The very model that the bank holds, whatever has become of its name since."""
        name = EncoderName(space.name.removeprefix("static:"), static=space.table is not None)
        return cls(name, space.revision, fetch_encoder(store, space.model))

    @property
    def is_static(self) -> bool:
        return self.name.static or EncoderSpec.read(self.model).kind == "static"

    def require_readable(self, store: Store, manifest: Manifest) -> None:
        """Refuse an encoder that does not know the bank's language."""
        sample = sample_sentences(store, manifest, readable.SAMPLE, seed=0, rough=True)
        readable.require_readable(self.model, sample["text"])

    def matches(self, space: Space) -> bool:
        return (self.revision, self.name.static) == (space.revision, space.table is not None)

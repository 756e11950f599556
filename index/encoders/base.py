"""What every encoder has in common: the way it is called, and the check on what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import progress_bar
from sentbank.bank.threads import cpu_threads
from sentbank.index.encoders.inputs import Prepared, Preparer, Texts
from sentbank.index.encoders.readable import require_readable
from sentbank.index.encoders.spec import EncoderSpec

# Fewer texts than this are more likely a trial of odd input than a corpus.
_LEAST_CORPUS = 20


class Encoder(ABC):
    """A sentence's vector does not depend on the other sentences in the call."""

    def __init__(self, folder: Path) -> None:
        self.spec = EncoderSpec.read(folder)
        self._folder = folder
        self.prepare = Preparer(folder)
        # Sentences enough to keep the hardware busy, and few enough to show progress.
        self.batch_rows = 1024 * cpu_threads()

    def encode(self, texts: Texts, *, as_query: bool = False) -> np.ndarray:
        """Unit float32 vectors, (sentences, dimensions)."""
        vectors = self.encode_prepared(self.prepare(texts, as_query=as_query))
        return vectors if isinstance(vectors, np.ndarray) else np.asarray(vectors.cpu())

    def encode_prepared(self, prepared: Prepared) -> Any:
        """Unit float32 vectors, left where they were made: a NumPy array, or a torch tensor on the model's device."""
        if len(prepared) == 0:
            return np.empty((0, self.spec.dimensions), np.float32)
        vectors = self._embed(prepared)
        norms = (
            np.sqrt(np.einsum("nd,nd->n", vectors, vectors)) if isinstance(vectors, np.ndarray) else vectors.norm(dim=1)
        )
        if not (usable := (norms > 0) & (norms < np.inf)).all():
            text = self.prepare.text(prepared, usable.tolist().index(False))
            raise SentbankError(
                f"The encoder gave a zero or NaN vector for {text[:80]!r}. Choose another with --encoder."
            )
        vectors /= norms[:, None]
        return vectors

    def encode_batches(
        self, texts: Texts, title: str, *, as_query: bool = False, is_corpus: bool = True
    ) -> Iterator[np.ndarray]:
        """Like `encode`, in pieces of bounded size and with a progress bar. Refuses a corpus that it cannot read."""
        if is_corpus and not as_query and len(texts) >= _LEAST_CORPUS:
            require_readable(self._folder, texts)
        with progress_bar(title, len(texts), "sentences") as bar:
            for start in range(0, len(texts), self.batch_rows):
                vectors = self.encode(texts[start : start + self.batch_rows], as_query=as_query)
                bar.update(len(vectors))
                yield vectors

    @abstractmethod
    def _embed(self, prepared: Any) -> Any:
        """Float32 vectors of any length, from what this encoder's `prepare` gave."""

"""Making what a generation's shards share: storing the model, distilling a table from it, and training the codebook."""

import io
import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from sentbank.bank.cache import cache_folder
from sentbank.bank.damage import known_damage
from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Blob, Record, Store, blobs_in, fingerprint
from sentbank.bank.workers import Workers, map_resumably
from sentbank.index.codebook import Codebook
from sentbank.index.encoders.base import EncoderSpec
from sentbank.index.encoders.distill import sentences_to_fit, vocabulary, write_static
from sentbank.index.encoders.load import EncoderFiles, bank_encoder, fetch_encoder, store_encoder
from sentbank.index.estimate import announce_time
from sentbank.index.generation import INDEX_FOLDER, Space
from sentbank.index.layout import Layout, Sizing, sample_size
from sentbank.index.wanted import Wanted

_SPARES_FOLDER = f"{INDEX_FOLDER}/spares"


class _Vectors(Record):
    file: Blob


def make_space(store: Store, workers: Workers, work: str, manifest: Manifest, wanted: Wanted) -> Space:
    """The samples' vectors are kept under `work`, so that a rerun resumes."""
    name, model = wanted.name, wanted.model
    model_files = store_encoder(store, INDEX_FOLDER, model)
    layout = Sizing().layout(EncoderSpec.read(model).dimensions, manifest.sentences)
    announce_time(store, workers, manifest, model_files, layout, manifest.sentences, static=name.static)
    table = None
    if name.static:
        sample = sample_sentences(store, manifest, sentences_to_fit(manifest.sentences), seed=0)["text"]
        texts = pa.chunked_array([vocabulary(model), *sample.chunks])
        vectors = _encode(store, workers, work, "Distilling", model_files, texts, batch_rows=1024)
        [(_, table)] = workers.map(partial(_fit_table, store, model_files, sample), [vectors], gpu=True)

    sample = sample_sentences(store, manifest, sample_size(layout, manifest.sentences), seed=1)["text"]
    batch_rows = 16_384 if table else int(np.clip(len(sample) // 64, 256, 16_384))
    vectors = _encode(store, workers, work, "Sampling", table or model_files, sample, batch_rows)
    [(_, codebook)] = workers.map(partial(_train_codebook, store, layout), [vectors], gpu=True)
    irreplaceable = [codebook, *(table or {}).values()]
    return Space(
        name=str(name),
        revision=wanted.revision,
        model=model_files,
        table=table,
        dimensions=EncoderSpec.read(model).dimensions,
        codebook=codebook,
        layout=layout,
        sizing=Sizing(),
        vectors=None,
        trained_on=manifest.sentences,
        spares=tuple(store.put(_SPARES_FOLDER, Path(blob.path).suffix, store.get(blob)) for blob in irreplaceable),
    )


def mend_space(store: Store, space: Space) -> bool:
    """Restore damaged files from their spares or from the model's source. Returns whether the space is now sound."""
    blobs = set(blobs_in(space))
    damaged = known_damage(store, blobs)
    sound = {blob.checksum: blob for blob in blobs - damaged}
    for blob in damaged:
        if blob.checksum in sound:
            store.write(blob.path, store.get(sound[blob.checksum]))
    if not damaged.isdisjoint(space.model.values()):
        store_encoder(store, INDEX_FOLDER, Wanted.named(space.name).model)
    return not known_damage(store, damaged)


def _encode(
    store: Store,
    workers: Workers,
    work: str,
    title: str,
    encoder: EncoderFiles,
    texts: pa.ChunkedArray,
    batch_rows: int,
) -> list[_Vectors]:
    batches = [texts[start : start + batch_rows].to_pylist() for start in range(0, len(texts), batch_rows)]
    folder = f"{work}/{fingerprint(encoder)}"
    encode = partial(_encode_batch, store, folder, encoder)
    with progress_bar(title, len(texts), "texts") as bar:
        return map_resumably(
            workers, store, folder, encode, batches, _Vectors, on_done=lambda batch, _: bar.update(len(batch)), gpu=True
        )


def _encode_batch(store: Store, folder: str, encoder: EncoderFiles, texts: list[str]) -> _Vectors:
    file = io.BytesIO()
    np.save(file, bank_encoder(store, encoder, gpu=True).encode(texts).astype(np.float16))
    return _Vectors(file=store.put(folder, ".npy", file.getvalue()))


def _read(store: Store, vectors: Sequence[_Vectors]) -> np.ndarray:
    return np.concatenate([np.load(io.BytesIO(store.get(batch.file))) for batch in vectors], dtype=np.float32)


def _fit_table(store: Store, model: EncoderFiles, texts: pa.ChunkedArray, vectors: Sequence[_Vectors]) -> EncoderFiles:
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        write_static(fetch_encoder(store, model), Path(folder), texts, _read(store, vectors))
        return store_encoder(store, INDEX_FOLDER, Path(folder))


def _train_codebook(store: Store, layout: Layout, vectors: Sequence[_Vectors]) -> Blob:
    # The other workers are waiting for this one, so it takes their cores.
    with threadpool_limits(os.cpu_count()):
        return store.put(INDEX_FOLDER, ".codebook", Codebook.train(_read(store, vectors), layout).to_bytes())

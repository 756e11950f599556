"""Making what a generation's shards share: storing the model, distilling a table from it, and training the codebook."""

import io
import math
import os
import tempfile
from collections.abc import Callable, Sequence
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
from sentbank.bank.usage import step
from sentbank.bank.workers import Result, Unit, Workers, map_resumably
from sentbank.index.blueprint import Blueprint
from sentbank.index.codebook import Codebook
from sentbank.index.encoders.distill import sentences_to_fit, vocabulary, write_static
from sentbank.index.encoders.load import EncoderFiles, bank_encoder, fetch_encoder, store_encoder
from sentbank.index.encoders.spec import TABLE_FILE
from sentbank.index.estimate import Job, announce_time
from sentbank.index.generation import INDEX_FOLDER, Space
from sentbank.index.layout import Layout, Sizing, sample_size
from sentbank.index.vector_files import VectorSlice
from sentbank.index.wanted import Wanted

_SPARES_FOLDER = f"{INDEX_FOLDER}/spares"
_MAX_BATCH = 16_384
_MAX_SAMPLED_SLICES = 1024


class _Vectors(Record):
    file: Blob


def make_space(store: Store, workers: Workers, work: str, manifest: Manifest, blueprint: Blueprint) -> Space:
    """The samples' vectors are kept under `work`, so that a rerun resumes."""
    wanted, layout = blueprint.wanted, blueprint.layout(manifest.sentences)
    model = store_encoder(store, INDEX_FOLDER, wanted.model) if wanted else {}
    count, table = sample_size(layout, manifest.sentences), None
    if blueprint.vectors:
        vectors = _sample_given(store, workers, work, blueprint.vectors.slices(store, manifest), count)
    else:
        assert wanted is not None
        job = Job(manifest.sentences, manifest.sentences, layout, distilled=wanted.name.static, is_new=True)
        announce_time(store, workers, manifest, model, job)
        table = _distil(store, workers, work, manifest, model) if wanted.name.static else None
        sample = sample_sentences(store, manifest, count, seed=1)["text"]
        vectors = _encode(store, workers, work, "Sampling", table or model, sample)
    codebook = _alone(workers, "Training the codebook", partial(_train_codebook, store, layout), vectors)
    irreplaceable = [codebook, *(table or {}).values()]
    return Space(
        name=str(wanted.name) if wanted else "given vectors",
        revision=wanted.revision if wanted else "",
        model=model,
        table=table,
        vectors=blueprint.vectors.fingerprint if blueprint.vectors else None,
        dimensions=blueprint.dimensions,
        codebook=codebook,
        layout=layout,
        sizing=blueprint.sizing or Sizing(),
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


def _distil(store: Store, workers: Workers, work: str, manifest: Manifest, model: EncoderFiles) -> EncoderFiles:
    sample = sample_sentences(store, manifest, sentences_to_fit(manifest.sentences), seed=0)["text"]
    # Apart, because a rerun may find the tokens cached, and must still find the sample's batches.
    tokens = pa.chunked_array([vocabulary(fetch_encoder(store, model))])
    vectors = _encode(store, workers, work, "Encoding the vocabulary", model, tokens)
    vectors += _encode(store, workers, work, "Distilling", model, sample)
    return _alone(workers, "Fitting the table", partial(_fit_table, store, model, sample), vectors)


def _alone(workers: Workers, title: str, function: Callable[[Unit], Result], unit: Unit) -> Result:
    with step(title):
        [(_, result)] = workers.map(partial(_on_every_core, function), [unit], gpu=True)
    return result


def _on_every_core(function: Callable[[Unit], Result], unit: Unit) -> Result:
    """The other workers are waiting for this one."""
    with threadpool_limits(os.cpu_count()):
        return function(unit)


def _encode(
    store: Store, workers: Workers, work: str, title: str, encoder: EncoderFiles, texts: pa.ChunkedArray
) -> list[_Vectors]:
    static = TABLE_FILE in encoder
    rows = _MAX_BATCH if static else int(np.clip(len(texts) // 64, 256, _MAX_BATCH))
    batches = [texts[start : start + rows].to_pylist() for start in range(0, len(texts), rows)]
    folder = f"{work}/{fingerprint(encoder)}"
    encode = partial(_encode_batch, store, folder, encoder)
    with progress_bar(title, len(texts), "texts") as bar:
        return map_resumably(
            workers,
            store,
            folder,
            encode,
            batches,
            _Vectors,
            on_done=lambda batch, _: bar.update(len(batch)),
            gpu=not static,
        )


def _encode_batch(store: Store, folder: str, encoder: EncoderFiles, texts: list[str]) -> _Vectors:
    return _write(store, folder, bank_encoder(store, encoder, gpu=True).encode(texts))


def _sample_given(store: Store, workers: Workers, work: str, units: list[VectorSlice], count: int) -> list[_Vectors]:
    units = units[:: -(-len(units) // _MAX_SAMPLED_SLICES)]
    total = sum(unit.likely_rows for unit in units)
    sample = partial(_sample_slice, store, work, count / total)
    with progress_bar("Sampling", total, "vectors") as bar:
        return map_resumably(
            workers, store, work, sample, units, _Vectors, on_done=lambda unit, _: bar.update(unit.likely_rows)
        )


def _sample_slice(store: Store, folder: str, share: float, unit: VectorSlice) -> _Vectors:
    rng = np.random.default_rng(0)
    chosen = [
        rng.choice(vectors, math.ceil(min(1, share) * len(ids)), replace=False) for ids, vectors in unit.batches(store)
    ]
    return _write(store, folder, np.concatenate(chosen))


def _write(store: Store, folder: str, vectors: np.ndarray) -> _Vectors:
    file = io.BytesIO()
    np.save(file, vectors.astype(np.float16))
    return _Vectors(file=store.put(folder, ".npy", file.getvalue()))


def _read(store: Store, vectors: Sequence[_Vectors]) -> np.ndarray:
    return np.concatenate([np.load(io.BytesIO(store.get(batch.file))) for batch in vectors], dtype=np.float32)


def _fit_table(store: Store, model: EncoderFiles, texts: pa.ChunkedArray, vectors: Sequence[_Vectors]) -> EncoderFiles:
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as folder:
        write_static(fetch_encoder(store, model), Path(folder), texts, _read(store, vectors))
        return store_encoder(store, INDEX_FOLDER, Path(folder))


def _train_codebook(store: Store, layout: Layout, vectors: Sequence[_Vectors]) -> Blob:
    return store.put(INDEX_FOLDER, ".codebook", Codebook.train(_read(store, vectors), layout).to_bytes())

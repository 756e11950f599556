"""How long a build will take, from a short trial on one worker."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from tqdm import tqdm

from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.progress import notice
from sentbank.bank.store import Store
from sentbank.bank.workers import Workers
from sentbank.index.codebook import Codebook
from sentbank.index.encoders.distill import sentences_to_fit
from sentbank.index.encoders.load import EncoderFiles, bank_encoder
from sentbank.index.layout import Layout, sample_size

_SHORT_BUILD = 10_000
_TRIAL_SECONDS = 0.2
# Reading, looking up a static table and writing shards, as a multiple of the time that coding a vector takes.
_OTHER_WORK = 1.5


def announce_time(
    store: Store,
    workers: Workers,
    manifest: Manifest,
    model: EncoderFiles,
    layout: Layout,
    sentences: int,
    *,
    static: bool,
) -> None:
    """Print the expected time to index `sentences`, unless they are few."""
    if sentences < _SHORT_BUILD:
        return
    few_parts = manifest.model_copy(update={"parts": manifest.parts[:: -(-len(manifest.parts) // 4)]})
    texts = sample_sentences(store, few_parts, 8192, seed=2)["text"].to_pylist()
    [(_, (by_model, to_code))] = workers.map(partial(_trial, store, model, layout), [texts], gpu=True)
    through_model = 0 if static else sentences
    if sentences >= manifest.sentences:
        through_model += sentences_to_fit(sentences) if static else sample_size(layout, sentences)
    width = workers.width(gpu=True)
    seconds = (through_model * by_model + sentences * to_code * (1 + _OTHER_WORK)) / width
    notice(
        f"Indexing {sentences:,} sentences on {width} worker(s) should take about {tqdm.format_interval(seconds)}, "
        "less what an interrupted run has done."
    )


def _trial(store: Store, model: EncoderFiles, layout: Layout, texts: list[str]) -> tuple[float, float]:
    """Seconds a sentence: through the model, and from vector to codes."""
    encoder = bank_encoder(store, model, gpu=True)
    codebook = Codebook.random(encoder.spec.dimensions, layout)
    vectors = np.random.default_rng(0).standard_normal((len(texts), encoder.spec.dimensions), np.float32)
    return (
        _seconds_each(lambda count: encoder.encode(texts[:count]), len(texts)),
        _seconds_each(lambda count: codebook.encode(np.arange(count), vectors[:count]), len(texts)),
    )


def _seconds_each(run: Callable[[int], object], most: int) -> float:
    run(1)
    count = min(32, most)
    while True:
        start = time.perf_counter()
        run(count)
        if (seconds := time.perf_counter() - start) > _TRIAL_SECONDS or count == most:
            return seconds / count
        count = min(4 * count, most)

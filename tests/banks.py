"""Small banks, built without Ray, and the exact answers to compare them with."""

from functools import partial
from pathlib import Path

import numpy as np

from sentbank import api
from sentbank.bank.ingest import ingest
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store
from sentbank.bank.workers import InProcess
from sentbank.index.build import build_index
from sentbank.index.generation import Generation
from sentbank.retrieve.shards import in_process
from sentbank.retrieve.tuning import tune

TOPICS = [
    ["movie", "film", "plot", "actor", "story", "scene", "music", "book", "read", "write"],
    ["cat", "dog", "bird", "horse", "food", "soup", "bread", "eat", "run", "play"],
    ["rain", "sun", "snow", "wind", "city", "river", "road", "train", "see", "find"],
    ["phone", "battery", "screen", "market", "bank", "price", "game", "team", "goal", "make"],
]
COMMON = ["the", "a", "and", "of", "to", "in", "is", "was", "good", "great", "bad", "awful", "very", "not", "this"]


def sentences(count, seed, topics=TOPICS):
    """Distinct sentences, grouped by topic as a corpus's files are."""
    rng = np.random.default_rng(seed)
    found = {}
    while len(found) < count:
        words = topics[len(found) * len(topics) // count] * 2 + COMMON
        found[" ".join(rng.choice(words, rng.integers(6, 16)))] = None
    return list(found)


def add(bank, file, texts):
    Path(file).write_text("\n".join(texts))
    return ingest(Store(bank), [str(file)], InProcess(), lines=True)


def index(bank, workers=None, **options):
    return build_index(Store(bank), workers or InProcess(), partial(tune, in_process), **options)


def generation(bank):
    return Generation.of(open_manifest(Store(bank)))


def exact(bank, queries):
    """The bank's live ids, and each query vector's cosine with them."""
    live = api.export(bank)
    with api.open_bank(bank) as searcher:
        vectors = searcher.encoder.encode(live["text"])
        if not isinstance(queries, np.ndarray):
            queries = searcher.encoder.encode(queries, as_query=True)
    return live["id"].to_numpy(), queries @ vectors.T / np.linalg.norm(queries, axis=1, keepdims=True)


def recall(bank, queries, k, found=None):
    ids, scores = exact(bank, queries)
    found = (found or api.search(bank, queries, k=k))["id"].to_numpy().reshape(len(queries), k)
    truth = ids[np.argsort(-scores, axis=1)[:, :k]]
    return np.mean([np.isin(true, row).mean() for true, row in zip(truth, found, strict=True)])

"""Small corpora, and short ways to build and read banks."""

import json
import random
from pathlib import Path

import pyarrow as pa

from sentbank.bank.ingest import ingest
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import SCHEMA, live_sentences
from sentbank.bank.store import Store
from sentbank.bank.workers import InProcess

_WORDS = "cat dog bird horse rain sun snow wind city river road train market soup bread music book phone game team"


def sentences(count, seed=0):
    """Distinct, and distinct from those of any other seed."""
    rng = random.Random(seed)
    words = _WORDS.split()
    return [f"The {' '.join(rng.choices(words, k=6))} number {seed}x{number} is here." for number in range(count)]


def write_jsonl(path: Path, texts, url="https://example.com/page"):
    records = ({"text": text, "url": f"{url}/{number}"} for number, text in enumerate(texts))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def overlapping_corpus(folder: Path, files=4, size=300):
    """Files whose documents are drawn from one pool, so there are copies within and across them."""
    folder.mkdir()
    rng, pool = random.Random(0), sentences(files * size)
    for number in range(files):
        documents = [" ".join(rng.choices(pool, k=3)) for _ in range(size // 3)]
        write_jsonl(folder / f"{number}.jsonl", documents, f"https://site{number}.example")
    return folder


def add(store: Store, *sources, **options):
    return ingest(store, [str(source) for source in sources], InProcess(), **options)


def rows(store: Store, version=None):
    tables = live_sentences(store, open_manifest(store, version))
    return pa.concat_tables([SCHEMA.empty_table(), *tables]).to_pylist()


def texts(store: Store, version=None):
    return [row["text"] for row in rows(store, version)]

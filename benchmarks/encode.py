"""Encoding on CPUs beside sentence-transformers and Model2Vec, on a bank's sentences.

    python -m benchmarks.encode model BANK --peer ONNX_PYTHON
    python -m benchmarks.encode static BANK --peer MODEL2VEC_PYTHON
    python -m benchmarks.encode quality BANK --peer ONNX_PYTHON --sts STS_TEST.tsv

`static` and `quality` take the table of BANK, which is what benchmarks.corpus leaves. Each peer is the Python of an
environment of its own: `pip install "sentence-transformers[onnx]==5.1.2"`, and `pip install model2vec`.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.measure import save
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.store import Store
from sentbank.index.encoders.load import fetch_encoder, load_preparer
from sentbank.index.encoders.prepare import DEFAULT_MODEL, prepare_model
from sentbank.index.encoders.spec import MODEL_FOLDER
from sentbank.index.generation import Generation

SENTENCES = {"model": 1100, "static": 1_100_000}


def run(python: str, engine: str, model: object, work: str, threads: int, task: str) -> dict[str, int]:
    limits = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads))
    command = [Path(__file__).with_name("encode_peers.py"), engine, model, work, threads, task]
    # Running the file with -P keeps this folder's modules from shadowing the peers' own.
    output = subprocess.check_output([python, "-P", *map(str, command)], env=os.environ | limits)
    return json.loads(output.splitlines()[-1])


def bank_table(store: Store) -> Path:
    return fetch_encoder(store, Generation.required(store, open_manifest(store)).space.encoder)


def speed(store: Store, engines: dict[str, tuple], work: str, count: int) -> dict[str, object]:
    texts = sample_sentences(store, open_manifest(store), count, seed=7)["text"].to_pylist()
    Path(work, "speed.json").write_text(json.dumps(texts))
    results: dict[str, object] = {
        "sentences": len(texts) - len(texts) // 11,
        "tokens_a_sentence": round(load_preparer(engines["sentbank"][2])(texts).lengths.mean(), 1),
    }
    for threads in sorted({1, os.cpu_count()}):
        rates = {name: run(*engine, work, threads, "speed") for name, engine in engines.items()}
        results[f"sentences_a_second_on_{threads}_threads"] = rates
    return results


def quality(engines: dict[str, tuple], work: str, sts: Path) -> dict[str, object]:
    with sts.open(encoding="utf-8") as file:
        first, second, gold = zip(*list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:], strict=True)
    Path(work, "quality.json").write_text(json.dumps(first + second))
    results, reference = {}, None
    for name, engine in engines.items():
        run(*engine, work, os.cpu_count(), "quality")
        vectors = np.load(Path(work, "vectors.npy"))
        reference = vectors if reference is None else reference
        cosines, scores = (vectors * reference).sum(axis=1), np.prod(np.split(vectors, 2), axis=0).sum(axis=1)
        figures = {
            "spearman": spearmanr(scores, np.array(gold, float))[0],
            "mean_cosine": cosines.mean(),
            "least_cosine": cosines.min(),
        }
        results[name] = {key: round(float(value), 4) for key, value in figures.items()}
    return {"pairs": len(gold), **results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["model", "static", "quality"])
    parser.add_argument("bank", type=Store)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--sts", type=Path)
    args = parser.parse_args()
    folder, _ = prepare_model(DEFAULT_MODEL)
    engines = {
        "sentence-transformers torch": (sys.executable, "torch", folder / MODEL_FOLDER),
        "sentence-transformers onnx int8": (args.peer, "onnx", DEFAULT_MODEL),
        "sentbank": (sys.executable, "sentbank", folder),
    }
    with tempfile.TemporaryDirectory() as work:
        if args.what == "quality":
            results = quality(
                engines | {"sentbank static": (sys.executable, "sentbank", bank_table(args.bank))}, work, args.sts
            )
        else:
            if args.what == "static":
                table = bank_table(args.bank)
                engines = {
                    "model2vec": (args.peer, "model2vec", table),
                    "sentbank": (sys.executable, "sentbank", table),
                }
            results = speed(args.bank, engines, work, SENTENCES[args.what])
    save(f"encode-{args.what}", results)


if __name__ == "__main__":
    main()

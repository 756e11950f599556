"""Corpus to index with all-MiniLM-L6-v2, beside the baseline, on the same sentences in the same run.

    python -m benchmarks.build SOURCE_BANK BANK [--sentences 50000]

The sentences are drawn from SOURCE_BANK. BANK must not exist yet; it is kept, for benchmarks.recall. Both sides' times
include starting Ray and loading the model, and sentbank's includes converting it to int8.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import save, timed
from sentbank import api
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Store)
    parser.add_argument("bank", type=Path)
    parser.add_argument("--sentences", type=int, default=50_000)
    args = parser.parse_args()
    if args.bank.exists():
        parser.error(f"{args.bank} exists")
    texts = sample_sentences(args.source, open_manifest(args.source), args.sentences, seed=7)["text"].to_pylist()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["SENTBANK_CACHE"] = str(scratch / "cache")
        (file := scratch / "sentences.txt").write_text("\n".join(texts))
        ours = timed("sentbank", "ingest", args.bank, file, "--lines") + timed("sentbank", "index", args.bank)
        theirs = timed("benchmarks.build_baseline", file, scratch)
        file.write_text("\n".join(pq.read_table(scratch / "text.parquet")["text"].to_pylist()))
        cosines = np.einsum("nd,nd->n", api.encode(file, bank=args.bank), np.load(scratch / "vectors.npy"))
    save(
        "build",
        {
            "sentences": api.info(args.bank).sentences,
            "seconds": {"sentbank": round(ours, 1), "baseline": round(theirs, 1)},
            "times_as_fast": round(theirs / ours, 2),
            "cosine_to_reference": {"mean": round(float(cosines.mean()), 4), "least": round(float(cosines.min()), 4)},
        },
    )


if __name__ == "__main__":
    main()

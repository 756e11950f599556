"""Recall after a small bank of one domain has grown a hundredfold with another.

    python -m benchmarks.append FIRST SECOND TASKS

FIRST and SECOND are corpus files. TASKS is as for benchmarks.recall.
"""

import argparse
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.measure import save
from benchmarks.recall import measure_recall
from sentbank import api


def first_sentences(source: Path, count: int, scratch: Path) -> Path:
    """A file of exactly this many of the source's sentences."""
    bank, out = scratch / f"all-{count}", scratch / f"{count}.parquet"
    api.ingest(bank, source)
    sentences = api.export(bank).select(["text"])
    if len(sentences) < count:
        raise SystemExit(f"{source} has {len(sentences):,} sentences, and {count:,} are needed.")
    pq.write_table(sentences.slice(0, count), out)
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("first", "second", "tasks"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--sentences", type=int, default=4600, help="in the bank before the append")
    parser.add_argument("--times", type=int, default=100)
    args = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        bank = f"{scratch}/bank"
        for step, source, count, encoder in (
            ("first", args.first, args.sentences, "static"),
            ("appended", args.second, args.sentences * args.times, None),
        ):
            added = api.ingest(bank, first_sentences(source, count, Path(scratch)), lines=True).added
            encoded = api.index(bank, encoder=encoder).encoded
            results[step] = {"source": source.name, "added": added, "encoded": encoded}
        save("append", {**results, **measure_recall(bank, args.tasks)})


if __name__ == "__main__":
    main()

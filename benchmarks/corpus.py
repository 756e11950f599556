"""Raw files to a searchable static index, through the command line, with nothing cached but the model.

    python -m benchmarks.corpus CORPUS BANK

BANK must not exist yet. It is kept, for other benchmarks. `plan` runs first, with a cache of its own.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measure import save, timed
from sentbank import api
from sentbank.bank.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("bank", type=Path)
    args = parser.parse_args()
    if args.bank.exists():
        parser.error(f"{args.bank} exists")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SENTBANK_CACHE"] = f"{cache}/plan"
        plan = api.plan(args.corpus, encoder="static")
        os.environ["SENTBANK_CACHE"] = f"{cache}/build"
        seconds = {
            "ingest": timed("sentbank", "ingest", args.bank, args.corpus),
            "index": timed("sentbank", "index", args.bank, "--encoder", "static"),
            "first search": timed("sentbank", "search", args.bank, "a gripping thriller"),
        }
    about = api.info(args.bank)
    save(
        "corpus",
        {
            "sentences": about.sentences,
            "seconds": seconds | {"total": round(sum(seconds.values()), 1)},
            "stored_bytes": sum(Store(args.bank).sizes("").values()),
            "plan": plan.model_dump(include={"sentences", "seconds", "stored_bytes", "search_memory_bytes"}),
            "shards": about.index.shards,
            "lists": about.index.lists,
            "bytes_a_sentence": {
                "memory": round(about.index.memory_bytes / about.sentences, 1),
                "index": round(about.index.stored_bytes / about.sentences, 1),
                "parts": round(about.stored_bytes / about.sentences, 1),
            },
        },
    )


if __name__ == "__main__":
    main()

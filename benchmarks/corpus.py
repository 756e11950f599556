"""Raw files to a searchable static index, through the command line, with nothing cached but the model.

    python -m benchmarks.corpus CORPUS BANK

BANK must not exist yet. It is kept, for benchmarks.recall and benchmarks.commands.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measure import save, timed
from sentbank import api


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("bank", type=Path)
    args = parser.parse_args()
    if args.bank.exists():
        parser.error(f"{args.bank} exists")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SENTBANK_CACHE"] = cache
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

"""Vectors to index, beside Lance's IVF_PQ, on the same vectors in the same run.

    python -m benchmarks.build_vectors WORK --python LANCE_ENV/bin/python

WORK is what benchmarks.search_workload wrote. sentbank's time is the whole command, with starting Python, storing the
text and measuring recall. Lance's is only its write and its index, with as many lists and a code of the same size.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import save, timed
from benchmarks.search_peers import recall
from benchmarks.search_workload import Workload, best_rows
from sentbank import api


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("--python", required=True, help="Lance's interpreter")
    parser.add_argument("--vectors", type=int, default=1_000_000)
    args = parser.parse_args()
    texts, queries = pq.read_table(args.work / "sentences.parquet")["text"], Workload.load(args.work).text_vectors[::4]
    rows = np.sort(np.random.default_rng(0).choice(len(texts), args.vectors, replace=False))
    vectors = np.load(args.work / "vectors.npy", mmap_mode="r")[rows]

    with tempfile.TemporaryDirectory() as folder:
        bank, dataset, sentences, vector_file, query_file, truth_file = (
            Path(folder, name) for name in ("bank", "lance", "text.parquet", "v.npy", "queries.npy", "truth.npy")
        )
        pq.write_table(pa.table({"text": texts.take(rows)}), sentences)
        api.ingest(bank, sentences, lines=True)
        api.export(bank, out=sentences)
        truth = pq.read_table(sentences)["id"].to_numpy()[best_rows(queries, vectors, 10)]
        for file, array in ((vector_file, vectors), (query_file, queries), (truth_file, truth)):
            np.save(file, array)

        def lance(*arguments: object) -> dict:
            command = [args.python, "-m", "benchmarks.lance_peer", *map(str, arguments)]
            return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])

        seconds = timed("sentbank", "index", bank, "--vectors", vector_file)
        about = api.info(bank).index
        theirs = lance("build", dataset, vector_file, sentences, "--type", "IVF_PQ", "--lists", about.lists)
        effort = {"batch": 64, "nprobes": about.lists // 4, "refine_factor": 20}
        theirs["recall"] = lance("search", dataset, query_file, truth_file, json.dumps(effort))["recall"]
        with api.open_bank(bank) as searcher:
            found = searcher.search_vectors(queries, 10)["id"].to_numpy().reshape(-1, 10)
    ours = {
        "seconds": seconds,
        "recall": round(recall(truth, found), 4),
        "memory_bytes_a_sentence": round(about.memory_bytes / args.vectors, 1),
        "stored_mb": round(about.stored_bytes / 1e6),
    }
    times = (theirs["write_seconds"] + theirs["index_seconds"]) / seconds
    save("build-vectors", {"sentbank": ours, "lance": theirs, "times_as_fast": round(times, 2)})


if __name__ == "__main__":
    main()

"""Peer: Ray Data, BlingFire and a group-by. Run by benchmarks.ingest as: CORPUS OUT."""

import json
import sys
import time
from pathlib import Path

import blingfire
import pyarrow as pa
import pyarrow.dataset

from sentbank.cluster import connect


def split(batch: pa.Table) -> pa.Table:
    sentences = [
        sentence
        for document in batch["text"].to_pylist()
        for paragraph in document.splitlines()
        if paragraph.strip()
        for sentence in blingfire.text_to_sentences(paragraph).split("\n")
        if 10 <= len(sentence) <= 1000
    ]
    return pa.table({"text": pa.array(sentences, pa.string())})


def main(corpus: str, out: str) -> None:
    connect()
    import ray.data

    ray.data.DataContext.get_current().enable_progress_bars = False
    start = time.perf_counter()
    files = sorted(map(str, Path(corpus).glob("*.jsonl.zst")))
    documents = ray.data.read_json(files, file_extensions=None, arrow_open_stream_args={"compression": "zstd"})
    # Grouping by the exact text is the cheapest form: it ignores no case, and keeps no source, URL or id.
    documents.map_batches(split, batch_format="pyarrow").groupby("text").count().write_parquet(out)
    seconds = round(time.perf_counter() - start, 2)
    print(json.dumps({"seconds_with_ray_running": seconds, "sentences": pyarrow.dataset.dataset(out).count_rows()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

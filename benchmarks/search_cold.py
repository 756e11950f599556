"""Search with nothing warm: whole commands, a cold page cache, and a bank on S3 (moto's server, on loopback).

    python -m benchmarks.search_cold BANK TASKS WORK

Run benchmarks.search on WORK first: S3 gets its copy of the bank in eight shards. Moto reads a whole object for every
range that it serves, so its times say nothing of a real store; the requests and bytes do.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import s3fs

from benchmarks.ingest_measure import measure
from benchmarks.measure import save, timed
from benchmarks.search_workload import Workload
from sentbank import api
from sentbank.bank.manifest import open_manifest
from sentbank.bank.store import Store, blobs_in
from tests.s3_server import s3_server


def evict(bank: Path) -> None:
    """Drop the bank's own files from the page cache."""
    for path in filter(Path.is_file, bank.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def commands(bank: Path, tasks: Path, texts: list[str], scratch: Path) -> dict:
    def run(*words: object) -> dict:
        result = measure(sys.executable, "-m", "sentbank", *words, "--out", scratch / "found.parquet", "--json")
        return {name: result[name] for name in ("seconds", "peak_mb", "rows")}

    def streamed(count: int) -> dict:
        (scratch / "queries.txt").write_text("\n".join(texts * (count // len(texts))))
        return run("search", bank, "--queries", scratch / "queries.txt")

    def one_search() -> float:
        return timed("sentbank", "search", bank, "a gripping thriller")

    evict(bank)
    return {
        "one search, cold page cache, seconds": one_search(),
        "one search, seconds": sorted(one_search() for _ in range(5))[2],
        "search, k=1,000,000": run("search", bank, "a gripping thriller", "-k", 10**6),
        "retrieve, k=1,000,000": run("retrieve", bank, "--train", tasks / "sst2" / "train.tsv", "-k", 10**6),
        "10,000 queries": streamed(10_000),
        "50,000 queries": streamed(50_000),
    }


def cold_page_cache(bank: Path, texts: list[str]) -> dict:
    evict(bank)
    start = time.perf_counter()
    api.search(bank, texts)
    return {"queries_a_second_with_loading": round(len(texts) / (time.perf_counter() - start), 1)}


def from_s3(bank: Path, texts: list[str], scratch: Path) -> dict:
    counts, call, results = Counter(), s3fs.S3FileSystem._call_s3, {}

    async def counted(self, method, *arguments, **options):
        answer = await call(self, method, *arguments, **options)
        counts.update(requests=1, mb=answer.get("ContentLength", 0) / 1e6 * (method == "get_object"))
        return answer

    def record(name: str, queries: list[str]) -> None:
        start = time.perf_counter()
        searcher.search(queries)
        rate, each = len(queries) / (time.perf_counter() - start), counts["requests"] / len(queries)
        results[name] = {
            "queries_a_second": round(rate, 2),
            "requests_a_query": round(each, 3),
            "mb": round(counts["mb"]),
        }
        counts.clear()

    with s3_server() as bucket, mock.patch.dict(os.environ, SENTBANK_CACHE=str(scratch / "cache")):
        remote, manifests = Store(f"{bucket}/bank"), (f"manifests/{name}" for name in Store(bank).names("manifests"))
        for path in [*manifests, *{blob.path for blob in blobs_in(open_manifest(Store(bank)).index)}]:
            remote.fs.put_file(str(bank / path), remote.locate(path))
        with mock.patch.object(s3fs.S3FileSystem, "_call_s3", counted), api.open_bank(remote.url) as searcher:
            record("opening, and the first query", texts[:1])
            record("another query", texts[-1:])
            record("a first batch", texts)
            record("the batch again", texts)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("bank", "tasks", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", choices=["local", "s3"])
    args = parser.parse_args()
    texts = Workload.load(args.work).texts.tolist()
    with tempfile.TemporaryDirectory() as name:
        if args.only != "s3":
            results = commands(args.bank, args.tasks, texts, Path(name))
            save("search-cold", results | {"cold page cache, k=10": cold_page_cache(args.bank, texts)})
        if args.only != "local":
            save("search-s3", from_s3(args.work / "eight-shards", texts, Path(name)))


if __name__ == "__main__":
    main()

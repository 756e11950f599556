"""Recall of a bank's default search against brute force over its encoder's float32 vectors.

    python -m benchmarks.recall BANK TASKS --name static [--reference MODEL]

TASKS holds sst2, sst5, cr, trec and imp. Sentence queries come from their test files, less any that are in the bank;
label averages come from their training files. With --reference, sentence-transformers makes the true vectors.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.measure import save
from sentbank import api
from sentbank.retrieve.candidates import task_embeddings
from sentbank.train.tasks import read_examples

TASKS = ("sst2", "sst5", "cr", "trec", "imp")
QUERIES_A_TASK = 200
SENTENCE_KS = (10, 100, 1000)
MEAN_KS = (20_000, 100_000)


def best_ids(queries: np.ndarray, batches: Iterator[tuple[np.ndarray, np.ndarray]], k: int) -> np.ndarray:
    """Each query's true k best ids, best first."""
    scores, ids = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    for batch_ids, vectors in batches:
        scores = np.hstack([scores, queries @ vectors.T])
        ids = np.hstack([ids, np.broadcast_to(batch_ids, (len(queries), len(batch_ids)))])
        kept = np.argpartition(scores, -min(k, scores.shape[1]), axis=1)[:, -k:]
        scores, ids = np.take_along_axis(scores, kept, 1), np.take_along_axis(ids, kept, 1)
    return np.take_along_axis(ids, np.argsort(-scores, axis=1), 1)


def score(search: Callable[[int], pa.Table], truth: np.ndarray, k: int, tasks: np.ndarray) -> dict:
    start = time.perf_counter()
    table = search(k)
    seconds = time.perf_counter() - start
    found = table["id"].to_numpy().reshape(len(truth), k)
    recalls = np.array([np.isin(true[:k], ids).mean() for true, ids in zip(truth, found, strict=True)])
    return {
        "recall": round(recalls.mean(), 4),
        "by_task": {task: round(recalls[tasks == task].mean(), 4) for task in TASKS},
        "queries": len(truth),
        "queries_a_second": round(len(truth) / seconds, 1),
    }


def measure_recall(bank: str, tasks: Path, reference: str | None = None) -> dict:
    sentences = api.export(bank)
    with api.open_bank(bank) as searcher:
        texts, text_tasks, means, mean_tasks = [], [], [], []
        for task in TASKS:
            test = pa.array(read_examples(tasks / task / "test.tsv").texts, pa.large_string())
            test = test.filter(pc.invert(pc.is_in(test, sentences["text"].filter(pc.is_in(sentences["text"], test)))))
            texts += np.random.default_rng(0).choice(test.to_pylist(), QUERIES_A_TASK, replace=False).tolist()
            text_tasks += [task] * QUERIES_A_TASK
            train = read_examples(tasks / task / "train.tsv")
            means += list(task_embeddings(searcher.encoder, train.texts, train.labels, "label-average"))
            mean_tasks += [task] * len(set(train.labels))
        means = np.stack(means)

        encode = searcher.encoder.encode
        if reference:
            from sentence_transformers import SentenceTransformer

            model = SentenceTransformer(reference)

            def encode(batch):
                return model.encode(pa.array(batch).to_pylist(), normalize_embeddings=True)

        vectors = [(batch["id"].to_numpy(), encode(batch["text"])) for batch in sentences.to_batches(32_768)]
        mean_ks = [k for k in MEAN_KS if k < len(sentences)]
        text_truth = best_ids(encode(texts), iter(vectors), max(SENTENCE_KS))
        mean_truth = best_ids(means, iter(vectors), max(mean_ks))
        del vectors
        searcher.search(texts, 10)  # Loads the shards, which the rates leave out.
        return {
            "sentences": len(sentences),
            "estimated_by_the_build": api.info(bank).index.recall,
            "sentence_queries": {
                k: score(lambda k: searcher.search(texts, k), text_truth, k, np.array(text_tasks)) for k in SENTENCE_KS
            },
            "label_averages": {
                k: score(lambda k: searcher.search_vectors(means, k, means=True), mean_truth, k, np.array(mean_tasks))
                for k in mean_ks
            },
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bank")
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--name", required=True, help="the result is saved as recall-NAME.json")
    parser.add_argument("--reference")
    args = parser.parse_args()
    save(f"recall-{args.name}", measure_recall(args.bank, args.tasks, args.reference))


if __name__ == "__main__":
    main()

"""Queries from tasks that tuning never saw, and their true neighbours by brute force over float32 vectors.

    python -m benchmarks.search_workload BANK TASKS WORK [--reference MODEL]

TASKS holds sst2, sst5, cr, trec and imp. Sentence queries come from their test files, less any that are in the bank;
label averages come from their training files. With --reference, sentence-transformers makes the true vectors.
WORK receives all of this and the bank's vectors, for other benchmarks to read.
"""

import argparse
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sentbank import api
from sentbank.retrieve.candidates import task_embeddings
from sentbank.train.examples import read_examples

TASKS = ("sst2", "sst5", "cr", "trec", "imp")
_QUERIES_A_TASK = 200
_SENTENCE_K = 1000
_MEAN_K = 100_000
_BATCH = 32_768


@dataclass(frozen=True)
class Workload:
    texts: np.ndarray
    text_tasks: np.ndarray
    text_vectors: np.ndarray
    text_truth: np.ndarray
    means: np.ndarray
    mean_tasks: np.ndarray
    mean_truth: np.ndarray

    @classmethod
    def load(cls, work: Path) -> "Workload":
        return cls(*(np.load(work / f"{field.name}.npy") for field in fields(cls)))


def best_rows(queries: np.ndarray, vectors: np.ndarray, k: int) -> np.ndarray:
    """Each query's true k best rows, best first."""
    best = []
    for start in range(0, len(queries), 100):
        for scores in queries[start : start + 100] @ vectors.T:
            rows = np.argpartition(scores, -min(k, len(scores)))[-k:]
            best.append(rows[np.argsort(-scores[rows])])
    return np.stack(best)


def task_queries(encoder, tasks: Path, in_the_bank: pa.Array) -> tuple[list, list, np.ndarray, list]:
    """Test sentences and label averages, each with the names of their tasks."""
    texts, text_tasks, means, mean_tasks = [], [], [], []
    for task in TASKS:
        test = pa.array(read_examples(tasks / task / "test.tsv").texts, pa.large_string())
        test = test.filter(pc.invert(pc.is_in(test, in_the_bank.filter(pc.is_in(in_the_bank, test)))))
        texts += np.random.default_rng(0).choice(test.to_pylist(), _QUERIES_A_TASK, replace=False).tolist()
        text_tasks += [task] * _QUERIES_A_TASK
        train = read_examples(tasks / task / "train.tsv")
        means += list(task_embeddings(encoder, train.texts, train.labels, "label-average"))
        mean_tasks += [task] * len(set(train.labels))
    means = np.stack(means) / np.linalg.norm(means, axis=1, keepdims=True)
    return texts, text_tasks, means, mean_tasks


def prepare(bank: str, tasks: Path, work: Path, reference: str | None) -> None:
    sentences = api.export(bank)
    with api.open_bank(bank) as searcher:
        encoder = searcher.encoder
    texts, text_tasks, means, mean_tasks = task_queries(encoder, tasks, sentences["text"])

    encode = encoder.encode
    if reference:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(reference)

        def encode(batch):
            return model.encode(pa.array(batch).to_pylist(), normalize_embeddings=True)

    work.mkdir(parents=True, exist_ok=True)
    pq.write_table(sentences, work / "sentences.parquet")
    vectors = np.lib.format.open_memmap(work / "vectors.npy", "w+", np.float32, (len(sentences), means.shape[1]))
    for start in range(0, len(vectors), _BATCH):
        vectors[start : start + _BATCH] = encode(sentences["text"][start : start + _BATCH])
    ids, text_vectors = sentences["id"].to_numpy(), encode(texts)
    text_truth, mean_truth = ids[best_rows(text_vectors, vectors, _SENTENCE_K)], ids[best_rows(means, vectors, _MEAN_K)]
    workload = Workload(texts, text_tasks, text_vectors, text_truth, means, mean_tasks, mean_truth)
    for name, values in vars(workload).items():
        np.save(work / f"{name}.npy", values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bank")
    parser.add_argument("tasks", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--reference")
    prepare(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()

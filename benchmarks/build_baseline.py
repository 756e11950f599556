"""Corpus to index as a competent user would write it today: Ray Data, sentence-transformers and FAISS `IVF,PQ`.

python -m benchmarks.build_baseline SENTENCES.txt OUT
"""

import sys
from pathlib import Path

import numpy as np

from sentbank.cluster import connect

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The fastest of 8, 16, 32 and 64 on one thread, by benchmarks.encode. Each call sorts its sentences by length.
BATCH_SIZE = 8


class Embed:
    def __init__(self) -> None:
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(MODEL)

    def __call__(self, batch: dict) -> dict:
        vectors = self.model.encode(list(batch["text"]), batch_size=BATCH_SIZE, normalize_embeddings=True)
        return {"text": batch["text"], "vector": vectors}


def main(sentences: str, out: Path) -> None:
    connect()
    import faiss
    import pyarrow as pa
    import pyarrow.parquet as pq
    import ray.data

    cores = int(ray.cluster_resources()["CPU"])
    # Read first: an actor on every core would leave none for reading.
    lines = ray.data.read_text(sentences).repartition(12 * cores).materialize()
    embedded = lines.map_batches(Embed, batch_size=2048, num_cpus=1, compute=ray.data.ActorPoolStrategy(size=cores))
    batches = list(embedded.iter_batches(batch_size=None))
    vectors = np.concatenate([batch["vector"] for batch in batches])
    index = faiss.index_factory(vectors.shape[1], "IVF256,PQ48np", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[np.random.default_rng(0).permutation(len(vectors))[: 40 * 256]])
    index.add(vectors)
    faiss.write_index(index, str(out / "index.faiss"))
    pq.write_table(pa.table({"text": np.concatenate([batch["text"] for batch in batches])}), out / "text.parquet")
    np.save(out / "vectors.npy", vectors)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

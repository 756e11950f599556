"""What each command is timed beside: a short script on the usual libraries, or a floor that does only what it must.

    python -m benchmarks.command_peers NAME

Each runs in the folder of benchmarks.commands, on the files that sentbank has made, and imports only what it uses.
"""

import json
import sys
from functools import cache
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "a gripping thriller"
CANDIDATES = 5000


def manifest() -> dict:
    return json.loads(max(Path("bank/manifests").glob("*.json")).read_bytes())


def _corpus() -> list[Path]:
    return sorted(Path("corpus").rglob("*.txt"))


def _texts() -> list[str]:
    return Path("texts.txt").read_text().splitlines()


def _stored(blob: dict) -> str:
    return f"bank/{blob['path']}"


def _sentences(*columns: str):
    import pyarrow.parquet as pq

    return pq.read_table([_stored(part["file"]) for part in manifest()["parts"]], columns=list(columns) or None)


@cache
def _model():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MODEL)


def _static_encoder():
    files = manifest()["index"]["space"]["table"]
    return _table_encoder(_stored(files["table.npy"]), _stored(files["tokenizer.json"]))


@cache
def _table_encoder(table_file: str, tokenizer_file: str):
    """The bank's own table, so nothing is distilled."""
    from itertools import chain

    import numpy as np
    from scipy import sparse
    from tokenizers import Tokenizer

    table, tokenizer = np.load(table_file).astype(np.float32), Tokenizer.from_file(tokenizer_file)
    tokenizer.no_padding()

    def encode(texts: list[str]) -> np.ndarray:
        rows = [[*row.ids, len(table) - 1] for row in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        ids, offsets = np.fromiter(chain.from_iterable(rows), np.int32), np.cumsum([0, *map(len, rows)])
        vectors = sparse.csr_array((np.ones(len(ids), np.float32), ids, offsets), (len(rows), len(table))) @ table
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


def _faiss_search(queries, k: int, *, every_list: bool = False) -> None:
    """With the probes and candidates that sentbank's tuning chose for its recall."""
    import faiss
    import pyarrow as pa
    import pyarrow.parquet as pq

    index, plan = faiss.read_index("peer.faiss", faiss.IO_FLAG_MMAP_IFC), manifest()["index"]["tuning"]["plans"][0]
    lists = faiss.extract_index_ivf(index)
    lists.nprobe, index.k_factor = (lists.nlist, 2) if every_list else (plan["probes"], plan["candidates"] / k)
    texts = pa.ipc.open_file(pa.memory_map("peer.arrow")).get_batch(0)
    found = texts.take(index.search(queries, k)[1].clip(0).ravel())
    if len(queries) > 1:
        pq.write_table(pa.table(found), "peer.parquet")


def plan() -> None:
    """Floor: the model, under sentence-transformers, on 256 lines."""

    _model().encode(_corpus()[0].read_text(errors="ignore").splitlines()[:256])


def ingest() -> None:
    """sentencex and a set; nothing is cleaned."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import sentencex

    found = {}
    for file in _corpus():
        for paragraph in file.read_text(errors="ignore").split("\n\n"):
            for sentence in sentencex.segment("en", " ".join(paragraph.split())):
                found.setdefault(sentence.strip().casefold(), (sentence, file.name))
    pq.write_table(pa.table(list(zip(*found.values(), strict=True)), ["text", "source"]), "peer.parquet")


def index() -> None:
    """tokenizers and FAISS, with the same lists and codes and 8 bits a dimension to refine from."""
    import faiss
    import pyarrow as pa

    encode, texts = _static_encoder(), _sentences("text")["text"].combine_chunks()
    with pa.ipc.new_file("peer.arrow", pa.schema({"text": texts.type})) as file:
        file.write(pa.record_batch({"text": texts}))
    lists = manifest()["index"]["space"]["layout"]["lists"]
    built = faiss.index_factory(384, f"IVF{lists},PQ96x4fsr,Refine(SQ8)", faiss.METRIC_INNER_PRODUCT)
    built.train(encode(texts[:: max(1, len(texts) // (32 * lists))].to_pylist()))
    for start in range(0, len(texts), 65_536):
        built.add(encode(texts[start : start + 65_536].to_pylist()))
    faiss.write_index(built, "peer.faiss")


def search_one() -> None:
    _faiss_search(_static_encoder()([QUERY]), 10)


def search_many() -> None:
    _faiss_search(_static_encoder()(_texts()), 10)


def retrieve() -> None:
    """Nothing is left out, and lengths are not matched."""
    import numpy as np

    texts, labels = zip(*(row.split("\t")[:2] for row in Path("train.tsv").read_text().splitlines()[1:]), strict=True)
    vectors, labels = _static_encoder()(list(texts)), np.array(labels)
    means = np.stack([vectors[labels == label].mean(axis=0) for label in np.unique(labels)])
    _faiss_search(means, CANDIDATES // len(means), every_list=True)


def serve() -> None:
    """Floor: importing FastAPI and uvicorn, and one search."""
    import fastapi
    import uvicorn

    uvicorn.Config(fastapi.FastAPI(), log_config=None).load()
    search_one()


def encode() -> None:
    import numpy as np

    np.save("peer.npy", _model().encode(_texts(), normalize_embeddings=True))


def predict() -> None:
    from transformers import pipeline

    pipeline("text-classification", "runs/task/model")(sorted(_texts(), key=len), batch_size=32, truncation=True)


def export_model() -> None:
    import torch
    from transformers import AutoModelForSequenceClassification

    model, sizes = AutoModelForSequenceClassification.from_pretrained("runs/task/model"), {0: "texts", 1: "tokens"}
    inputs = torch.ones(2, 8, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    torch.onnx.export(model.eval(), inputs, "peer.onnx", dynamic_shapes=(sizes, sizes), verbose=False)


def tune_encoder() -> None:
    """A plain loop over sentence-transformers' ranking loss."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    model = SentenceTransformer(MODEL).train()
    pairs = [row.split("\t") for row in Path("pairs.tsv").read_text().splitlines()[1:]]
    loss, optimizer = MultipleNegativesRankingLoss(model), torch.optim.AdamW(model.parameters(), 2e-5, fused=True)
    for rows in torch.randperm(len(pairs)).split(32):
        loss([model.preprocess([pairs[row][side] for row in rows]) for side in (0, 1)], None).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save("peer-encoder", create_model_card=False)


def export() -> None:
    import pyarrow.parquet as pq

    pq.write_table(_sentences(), "peer.parquet", compression="zstd")


def export_index() -> None:
    """Floor: FAISS reads the shards and writes them."""
    import faiss

    for number, shard in enumerate(manifest()["index"]["shards"]):
        faiss.write_index(faiss.read_index(_stored(shard["scan"])), f"peer-{number}.faiss")


def verify() -> None:
    """Floor: the checksum of every file."""
    import hashlib

    import xxhash

    for file in Path("bank").rglob("*.*"):
        with file.open("rb") as content:
            hashlib.file_digest(content, xxhash.xxh3_128)


def delete() -> None:
    """Floor: reading the ids and sources."""
    _sentences("id", "source")


def compact() -> None:
    """Floor: copying the parts and shards."""
    import shutil

    for file in [*Path("bank/sentences").iterdir(), *Path("bank/index").glob("*.records")]:
        shutil.copyfile(file, "peer.copy")


if __name__ == "__main__":
    globals()[sys.argv[1]]()

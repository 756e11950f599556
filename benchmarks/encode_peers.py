"""One encoder's speed, in a process and perhaps an environment of its own. See benchmarks.encode."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

BATCH_SIZES = (8, 16, 32, 64)


def rate(encode: Callable[[list[str]], object], texts: list[str], warm_up: list[str]) -> int:
    encode(warm_up)
    start = time.perf_counter()
    encode(texts)
    return round(len(texts) / (time.perf_counter() - start))


def sentence_transformer(model: str, work: Path, threads: int, *, int8: bool):
    from sentence_transformers import SentenceTransformer, export_dynamic_quantized_onnx_model

    if not int8:
        return SentenceTransformer(model, device="cpu")
    import onnxruntime

    folder = work / "onnx"
    if not folder.exists():
        exported = SentenceTransformer(model, backend="onnx", model_kwargs={"export": True})
        exported.save(str(folder), create_model_card=False)
        export_dynamic_quantized_onnx_model(exported, "avx2", str(folder), file_suffix="int8")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    settings = {"file_name": "onnx/model_int8.onnx", "session_options": options}
    return SentenceTransformer(str(folder), backend="onnx", model_kwargs=settings)


def model2vec(folder: Path):
    from model2vec import StaticModel
    from tokenizers import Tokenizer

    table = np.load(folder / "table.npy")[:-1].astype(np.float32)
    return StaticModel(table, Tokenizer.from_file(str(folder / "tokenizer.json")), normalize=True)


def main(engine: str, model: str, work: str, threads: str, task: str) -> None:
    texts = json.loads(Path(work, f"{task}.json").read_text())
    if engine == "sentbank":
        from sentbank.index.encoders.load import load_encoder

        encoders = {"default": load_encoder(Path(model)).encode}
    elif engine == "model2vec":
        encoders = {"default": model2vec(Path(model)).encode}
    else:
        loaded = sentence_transformer(model, Path(work), int(threads), int8=engine == "onnx")
        encoders = {
            f"batch {size}": partial(loaded.encode, batch_size=size, normalize_embeddings=True) for size in BATCH_SIZES
        }
    if task == "quality":
        np.save(Path(work, "vectors.npy"), next(iter(encoders.values()))(texts))
        print("{}")
    else:
        # The sentences timed are never ones that the encoder has seen.
        warm = len(texts) // 11
        print(json.dumps({name: rate(encode, texts[warm:], texts[:warm]) for name, encode in encoders.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

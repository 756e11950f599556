"""The GPU's checks, then text to codes beside sentence-transformers in half precision. Needs neither Ray nor FAISS.

    python -m benchmarks.gpu [SENTENCES.txt] [--encoder MODEL] [--sentences N]

SENTENCES.txt has a sentence a line, and is repeated if it is short; without it, sentences are drawn from the model's
vocabulary. With no GPU the same code runs small on the CPU, in float32, and nothing is saved.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.measure import save
from sentbank.bank.tables import read_lines
from sentbank.index.codebook_arrays import CodebookArrays
from sentbank.index.encoders import attention
from sentbank.index.encoders.bert import Bert
from sentbank.index.encoders.checked import CPU_BUDGET, LEAST_COSINE, CheckedEncoder, cpu_steps, gpu_steps
from sentbank.index.encoders.inputs import text_array
from sentbank.index.encoders.load import load_preparer
from sentbank.index.encoders.packed import PackedRunner
from sentbank.index.encoders.prepare import DEFAULT_MODEL, EncoderName, prepare_model
from sentbank.index.encoders.reference import load_model
from sentbank.index.encoders.spec import MODEL_FOLDER, TOKENIZER_FILE
from sentbank.index.encoders.tokens import BatchTokenizer
from sentbank.index.layout import Sizing
from sentbank.index.torch_codes import TorchCoder

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.float16) if ON_GPU else ("cpu", torch.float32)
UNIT = 65_536 if ON_GPU else 128
BANK_SENTENCES = 100_000_000 if ON_GPU else 100_000


def seconds(work: Callable[[], object]) -> float:
    """For the second of two runs."""
    for _ in range(2):
        start = time.perf_counter()
        work()
        if ON_GPU:
            torch.cuda.synchronize()
    return time.perf_counter() - start


def invented_sentences(folder: Path, count: int) -> pa.Array:
    """Words by Zipf's law, in sentences as long as the web's: about 26 tokens."""
    vocabulary = BatchTokenizer(folder / TOKENIZER_FILE).tokenizer.get_vocab()
    names = (token.lstrip("▁Ġ") for token in sorted(vocabulary, key=vocabulary.get))
    words = text_array([word for word in names if word.isascii() and word.isalpha() and len(word) > 1])
    rng = np.random.default_rng(0)
    offsets = np.append(0, (2 + rng.gamma(2.5, 9, count)).astype(np.int64).cumsum())
    chosen = words.take((len(words) ** rng.random(offsets[-1])).astype(np.int64) - 1)
    return pa.compute.binary_join(pa.LargeListArray.from_arrays(offsets, chosen), pa.scalar(" ", pa.large_string()))


def steps(model, spec):
    if ON_GPU:
        return gpu_steps(model, spec)
    if spec.kind == "transformer":
        return []
    boldest = partial(
        PackedRunner, Bert.of(model), spec, DTYPE, CPU_BUDGET, attention.by_length, graphs=True, compiled=True
    )
    return [{"packed in float32, fixed budget, compiled": boldest}, *cpu_steps(model, spec)]


def check_methods(folder: Path, encoder: CheckedEncoder, texts: pa.Array, expected: np.ndarray) -> dict[str, object]:
    """Each method on its own: why it fails, or its speed and its least cosine to the float32 reference."""
    prepared, results = encoder.prepare(texts), {}
    for name in [name for step in steps(encoder.model, encoder.spec) for name in step]:
        one = CheckedEncoder(
            folder, DEVICE, lambda *of, name=name: [{name: step[name]} for step in steps(*of) if name in step]
        )
        if not one.failures:
            rate = len(texts) / seconds(partial(one.encode_prepared, prepared))
            cosine = (one.encode(texts)[: len(expected)] * expected).sum(axis=1).min()
        results[name] = one.failures.get(name) or {
            "sentences_a_second": round(rate),
            "least_cosine": round(float(cosine), 5),
        }
    return results


def survives_little_memory(folder: Path, texts: pa.Array) -> bool:
    """Whether the encoder gives the same vectors once it may take little more memory than its weights."""
    encoder = CheckedEncoder(folder, DEVICE, lambda *of: steps(*of)[2:])
    before = encoder.encode(texts[:4096])
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (96 << 20)) / total)
    try:
        return bool((encoder.encode(texts[:4096]) * before).sum(axis=1).min() >= LEAST_COSINE)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def prepare(folder: Path, texts: pa.Array):
    return load_preparer(folder)(texts)


def text_to_codes(folder: Path, encoder: CheckedEncoder, coder: TorchCoder, texts: pa.Array) -> tuple[float, int]:
    """Seconds and tokens, with other processes tokenising as Ray's CPU workers do in a build."""
    # Copies, because pickling a slice would send the whole array.
    units = [pa.concat_arrays([texts[start : start + UNIT]]) for start in range(0, len(texts), UNIT)]
    processes = max(1, min(8, os.cpu_count() - 1))
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        for work in (units[:1] * 2 * processes, units):  # The first pass warms the workers up.
            start, tokens = time.perf_counter(), 0
            for prepared in pool.imap(partial(prepare, folder), work):
                coder.encode(np.arange(len(prepared)), encoder.encode_prepared(prepared))
                tokens += len(getattr(prepared, "ids", ()))
        return time.perf_counter() - start, tokens


def peer_rates(folder: Path, texts: list[str]) -> dict[int, int]:
    model = load_model(folder / MODEL_FOLDER, DEVICE).to(DTYPE)
    encode = partial(model.encode, texts, convert_to_tensor=True)
    sizes = (128, 512, 2048) if ON_GPU else (16,)
    return {size: round(len(texts) / seconds(partial(encode, batch_size=size))) for size in sizes}


def matmul_ceiling() -> float:
    """Operations a second on large square products."""
    size, repeats = (8192, 100) if ON_GPU else (1024, 10)
    left, right, out = torch.randn(3, size, size, device=DEVICE, dtype=DTYPE)
    return 2 * size**3 * repeats / seconds(lambda: [torch.mm(left, right, out=out) for _ in range(repeats)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--encoder", default=DEFAULT_MODEL)
    parser.add_argument("--sentences", type=int, default=64 * UNIT if ON_GPU else 2 * UNIT)
    args = parser.parse_args()
    folder, _ = prepare_model(EncoderName.parse(args.encoder).model)
    texts = text_array(read_lines(args.file)) if args.file else invented_sentences(folder, args.sentences)
    texts = texts.take(np.arange(args.sentences) % len(texts))

    encoder = CheckedEncoder(folder, DEVICE, steps)
    sample = texts[:UNIT]
    expected = encoder.model.encode(
        sample[:4096].to_pylist(), prompt=encoder.spec.document_prompt, normalize_embeddings=True
    )
    least_cosine = float((encoder.encode(sample)[: len(expected)] * expected).sum(axis=1).min())
    methods = check_methods(folder, encoder, sample, expected)
    layout = Sizing().layout(encoder.spec.dimensions, BANK_SENTENCES)
    codebook = CodebookArrays.random(encoder.spec.dimensions, layout)
    coder, ids = TorchCoder(codebook, DEVICE), np.arange(len(expected))
    here, on_cpu = coder.encode(ids, expected), TorchCoder(codebook, "cpu").encode(ids, expected)

    peer, ceiling = peer_rates(folder, sample.to_pylist()), matmul_ceiling()
    elapsed, tokens = text_to_codes(folder, encoder, coder, texts)
    linear = (
        [layer for layer in encoder.model[0].auto_model.encoder.modules() if isinstance(layer, torch.nn.Linear)]
        if tokens
        else []
    )
    operations = 2 * tokens * sum(layer.weight.numel() for layer in linear)
    results = {
        "device": torch.cuda.get_device_name() if ON_GPU else "cpu",
        "encoder": args.encoder,
        "text": Path(args.file).name if args.file else "invented",
        "layout": str(layout),
        "methods": methods,
        "method": encoder.method,
        "least_cosine": round(least_cosine, 5),
        "scan_codes_equal_to_the_cpus": round(float((here["scan"] == on_cpu["scan"]).mean()), 4),
        "survives_little_memory": survives_little_memory(folder, sample) if ON_GPU else None,
        "sentences_a_second": round(len(texts) / elapsed),
        "tokens_a_second": round(tokens / elapsed),
        "sentence_transformers_by_batch_size": peer,
        "times_sentence_transformers": round(len(texts) / elapsed / max(peer.values()), 2),
        "matmul_ceiling_tflops": round(ceiling / 1e12, 3),
        "share_of_ceiling": round(operations / elapsed / ceiling, 3),
    }
    if ON_GPU:
        save("gpu", results)
    else:
        print(json.dumps(results, indent=2))
    if not least_cosine >= LEAST_COSINE or results["survives_little_memory"] is False:
        raise SystemExit("A check failed.")


if __name__ == "__main__":
    main()

"""Time and peak memory of ingest at one and at ten times a corpus's size.

    python -m benchmarks.ingest_scale CORPUS

Both inputs are made alike, by joining the first half of one of the corpus's sentences to the second half of another.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.ingest_measure import measure_sentbank
from benchmarks.measure import save
from sentbank.bank.ingest import ingest
from sentbank.bank.manifest import open_manifest
from sentbank.bank.parts import live_sentences
from sentbank.bank.store import Store
from sentbank.bank.workers import InProcess

FILE_SENTENCES = 200_000
_DOCUMENT_SENTENCES = 8
_QUOTING = re.compile(r"[\"“”‘()\[\]]|\B'")


def halves(corpus: Path, scratch: Path) -> tuple[pa.Array, pa.Array]:
    store = Store(scratch / "bank")
    ingest(store, [str(corpus)], InProcess())
    heads, tails = [], []
    for table in live_sentences(store, open_manifest(store), ["text"]):
        for text in table["text"].to_pylist():
            escaped = json.dumps(text, ensure_ascii=False)[1:-1]
            middle = escaped.find(" ", len(escaped) // 2)
            # Without a final stop, or with half a quotation, neighbouring splices would merge into one sentence.
            if middle > 0 and text.endswith((".", "!", "?")) and not _QUOTING.search(text):
                heads.append(escaped[:middle])
                tails.append(escaped[middle:])
    return pa.array(heads), pa.array(tails)


def splice(heads: pa.Array, tails: pa.Array, files: int, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(files)
    offsets = np.arange(0, FILE_SENTENCES + 1, _DOCUMENT_SENTENCES, np.int32)
    for number in range(files):
        first, second = rng.integers(len(heads), size=(2, FILE_SENTENCES))
        sentences = pc.binary_join_element_wise(heads.take(first), tails.take(second), "")
        documents = pc.binary_join(pa.ListArray.from_arrays(offsets, sentences), " ").to_pylist()
        with pa.output_stream(folder / f"{number:04d}.jsonl.zst") as file:
            file.write("".join(f'{{"text": "{document}"}}\n' for document in documents).encode())
    return folder


def spliced_inputs(corpus: Path, file_counts: tuple[int, ...], folder: Path) -> list[Path]:
    if missing := [count for count in file_counts if not (folder / str(count)).exists()]:
        heads, tails = halves(corpus, folder)
        for count in missing:
            splice(heads, tails, count, folder / "unfinished").rename(folder / str(count))
    return [folder / str(count) for count in file_counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--sentences", type=int, default=2_400_000, help="in the smaller input")
    parser.add_argument("--inputs", type=Path, help="a folder to keep the spliced inputs in, and to take them from")
    args = parser.parse_args()
    files = max(1, args.sentences // FILE_SENTENCES)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = spliced_inputs(args.corpus, (files, 10 * files), args.inputs or Path(scratch))
        small, large = (measure_sentbank(folder, on_ray=True) for folder in inputs)
    growth = {f"{key}_growth": round(large[key] / small[key], 2) for key in ("seconds", "peak_mb")}
    save("ingest-scale", {"spliced_sentences": files * FILE_SENTENCES, "once": small, "ten_times": large, **growth})


if __name__ == "__main__":
    main()

"""What a bank will take before it is built: sentences, time, memory, storage and the index that will be chosen."""

import math
from dataclasses import replace

import pyarrow as pa

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import format_bytes, format_duration
from sentbank.bank.store import Record
from sentbank.bank.survey import Survey
from sentbank.index.blueprint import Blueprint
from sentbank.index.codebook_arrays import fine_type
from sentbank.index.encoders.distill import vocabulary_size
from sentbank.index.encoders.load import has_cuda
from sentbank.index.encoders.readable import require_readable
from sentbank.index.encoders.spec import EncoderSpec
from sentbank.index.estimate import Job, try_costs
from sentbank.index.layout import Sizing
from sentbank.index.records import ENTRY
from sentbank.index.wanted import Wanted

# sentence-transformers' published rate for all-MiniLM-L6-v2 on a V100, over this encoder's on one AVX2 core.
_CORES_A_GPU = 50
# The interpreter, its libraries and one batch.
_WORKER_BYTES = 600_000_000
# What writing a shard holds for each row, apart from its scan code, of which it has three copies.
_ASSEMBLY_ROW_BYTES = 80


class Forecast(Record):
    files: int
    source_bytes: int
    sentences: int
    encoder: str
    factory: str
    shards: int
    cpus: int
    gpus: int
    encoder_rate: float  # Sentences a second through the model, on one GPU or else one core.
    rate_is_assumed: bool
    seconds: dict[str, float]
    search_memory_bytes: int
    worker_memory_bytes: int
    stored_bytes: dict[str, int]

    def __str__(self) -> str:
        device = "GPU" if self.gpus else "core"
        basis = "assumed: give --gpu-rate, or plan on a GPU" if self.rate_is_assumed else f"on one {device}"
        rows = {
            "sources": f"{self.files:,} file(s), {format_bytes(self.source_bytes)}",
            "sentences": f"about {round(self.sentences, 3 - len(str(self.sentences))):,}",
            "index": f"{self.factory} in {self.shards:,} shard(s)",
            "encoder": f"{self.encoder}; the model does {self.encoder_rate:,.0f} sentences/s ({basis})",
            "time": f"{format_duration(sum(self.seconds.values()))} on {self.cpus:,} CPU(s) and {self.gpus:,} GPU(s)",
            **{f"  {stage}": format_duration(seconds) for stage, seconds in self.seconds.items()},
            "memory": f"{format_bytes(self.search_memory_bytes)} to search, "
            f"{format_bytes(self.worker_memory_bytes)} for each worker to build",
            "storage": format_bytes(sum(self.stored_bytes.values())),
            **{f"  {name} files": format_bytes(size) for name, size in self.stored_bytes.items()},
        }
        return "\n".join(f"{name:<18}{value}" for name, value in rows.items())


def check_hardware(cpus: int | None, gpus: int | None, gpu_rate: float | None) -> None:
    if (cpus is not None and cpus < 1) or (gpus is not None and gpus < 0):
        raise SentbankError("--cpus must be at least 1, and --gpus at least 0.")
    if gpu_rate is not None and not 0 < gpu_rate < math.inf:
        raise SentbankError(f"--gpu-rate is the sentences that one GPU encodes a second, not {gpu_rate}.")


def forecast(
    survey: Survey, encoder: str, sizing: Sizing | None, cpus: int | None, gpus: int | None, gpu_rate: float | None
) -> Forecast:
    """Hardware that is not described is this machine's, and described CPUs are taken to be like its own."""
    wanted, sentences = Wanted.named(encoder), survey.sentences
    require_readable(wanted.model, survey.sample)
    blueprint = Blueprint(wanted, None, sizing)
    layout = blueprint.layout(sentences)
    job = Job(sentences, sentences, layout, distilled=wanted.name.static, is_new=True)
    costs = try_costs(wanted.model, job, survey.sample.to_pylist())

    cpus, gpus = cpus or pa.cpu_count(), _gpu_count() if gpus is None else gpus
    gpus = 0 if EncoderSpec.read(wanted.model).kind == "static" else gpus
    speed_up = float(_CORES_A_GPU) ** (bool(gpus) - costs.on_gpu)
    is_assumed = speed_up != 1 and not (gpus and gpu_rate)
    if gpus and gpu_rate:
        speed_up = gpu_rate * costs.sentence
    costs = replace(costs, on_gpu=bool(gpus), sentence=costs.sentence / speed_up, token=costs.token / speed_up)

    seconds = job.seconds(costs, cpus, gpus)
    shards = -(-sentences // layout.shard_rows)
    model_bytes = sum(file.stat().st_size for file in wanted.model.rglob("*") if file.is_file())
    # The table is float16, and it and the codebook are stored twice.
    shared_bytes = 2 * 4 * layout.lists * layout.dimensions
    shared_bytes += 2 * 2 * vocabulary_size(wanted.model) * blueprint.dimensions if job.distilled else 0
    records_bytes = sentences * (ENTRY.itemsize + fine_type(layout.dimensions).itemsize) + survey.text_bytes
    shard_bytes = sentences // shards * (_ASSEMBLY_ROW_BYTES + 3 * layout.scan_bytes)
    return Forecast(
        files=survey.files,
        source_bytes=survey.source_bytes,
        sentences=sentences,
        encoder=str(wanted.name),
        factory=str(layout),
        shards=shards,
        cpus=cpus,
        gpus=gpus,
        encoder_rate=1 / costs.sentence,
        rate_is_assumed=is_assumed,
        seconds={"ingest": seconds["starting"] + survey.core_seconds / cpus, **seconds},
        search_memory_bytes=layout.memory_bytes(sentences),
        worker_memory_bytes=_WORKER_BYTES + shard_bytes,
        stored_bytes={
            "sentence": survey.stored_bytes,
            "index": layout.memory_bytes(sentences) + records_bytes + model_bytes + shared_bytes,
        },
    )


def _gpu_count() -> int:
    if not has_cuda():
        return 0
    import torch

    return torch.cuda.device_count()

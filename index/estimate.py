"""How long a build will take, from a short trial of the model and of the machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.progress import format_duration, notice
from sentbank.bank.store import Store
from sentbank.bank.workers import Workers
from sentbank.index.codebook import Codebook
from sentbank.index.encoders.distill import sentences_to_fit, vocabulary
from sentbank.index.encoders.load import EncoderFiles, fetch_encoder, has_cuda, load_encoder
from sentbank.index.layout import Layout, Sizing, sample_size

_SHORT_BUILD = 10_000
_TRIAL_SECONDS = 0.4
_TRIAL_TEXTS = 8192
_MAX_TRIAL_LISTS = 4096

# Work that is not tried, in steps. A step is one core turning a 384-dimensional vector into codes, lists aside.
_STEPS_TO_START = 500_000
_STEPS_TO_FIT_A_TABLE = 400_000
_STEPS_TO_TRAIN = 150_000
_STEPS_A_STATIC_SENTENCE = 1.0
_STEPS_A_SHARD_ROW = 0.4
_STEPS_A_TUNED_ROW = 0.4
_ASSIGNMENTS_A_TRAINING_VECTOR = 9


@dataclass(frozen=True)
class Costs:
    """Seconds of one core, or for `sentence` and `token` of one GPU if `on_gpu`."""

    on_gpu: bool
    sentence: float
    token: float  # Of the vocabulary, when distilling.
    tokens: int
    assignment: float
    step: float


@dataclass(frozen=True)
class Job:
    sentences: int  # To encode.
    bank_sentences: int
    layout: Layout
    distilled: bool
    is_new: bool  # Whether the table and the codebook have to be made.

    def seconds(self, costs: Costs, cpus: int, gpus: int) -> dict[str, float]:
        """By stage. `gpus` count only if the costs were taken on one."""
        step, models = costs.step, gpus if costs.on_gpu else cpus
        sentence = _STEPS_A_STATIC_SENTENCE * step / cpus if self.distilled else costs.sentence / models
        # A GPU codes its own vectors, in a small share of the time that making them takes.
        coding = 0 if costs.on_gpu and not self.distilled else (step + costs.assignment) / cpus
        stages = {"starting": _STEPS_TO_START * step}
        if self.is_new and self.distilled:
            through_model = costs.tokens * costs.token + sentences_to_fit(self.sentences) * costs.sentence
            stages["distilling"] = through_model / models + _STEPS_TO_FIT_A_TABLE * step
        if self.is_new:
            training = 0 if gpus else _ASSIGNMENTS_A_TRAINING_VECTOR * costs.assignment
            stages["codebook"] = (
                sample_size(self.layout, self.sentences) * (sentence + training) + _STEPS_TO_TRAIN * step
            )
        shards = -(-self.sentences // self.layout.shard_rows)
        return stages | {
            "encoding": self.sentences * (sentence + coding),
            "writing shards": -(-shards // cpus) * self.sentences / shards * _STEPS_A_SHARD_ROW * step,
            "tuning": self.bank_sentences * _STEPS_A_TUNED_ROW * step / cpus,
        }


def announce_time(store: Store, workers: Workers, manifest: Manifest, model: EncoderFiles, job: Job) -> None:
    """Print the expected time of a job, unless it is small."""
    if job.sentences < _SHORT_BUILD:
        return
    texts = sample_sentences(store, manifest, _TRIAL_TEXTS, seed=2, rough=True)["text"].to_pylist()
    [(_, costs)] = workers.map(partial(_try_stored, store, model, job), [texts], gpu=True)
    stages = job.seconds(costs, workers.width(), workers.width(gpu=True) if costs.on_gpu else 0)
    expected = format_duration(sum(stages.values()) - stages["starting"])
    notice(f"Indexing {job.sentences:,} sentences should take about {expected}, less what an interrupted run has done.")


def try_costs(model: Path, job: Job, texts: list[str]) -> Costs:
    encoder = load_encoder(model, True)
    on_gpu = has_cuda() and encoder.spec.kind != "static"
    tokens = vocabulary(model).to_pylist() if job.distilled and job.is_new else []

    def encoding(texts: list[str]) -> float:
        clock = time.perf_counter if on_gpu else time.process_time
        return _seconds_each(lambda count: encoder.encode(texts[:count]), len(texts), clock) if texts else 0

    # Beyond this many lists, assigning costs about their square root.
    lists = min(job.layout.lists, _MAX_TRIAL_LISTS)
    with threadpool_limits(1):
        step = _coding_seconds(Sizing().layout(384, 1))
        coding = _coding_seconds(job.layout.model_copy(update={"lists": lists}))
        assignment = max(0, coding - step) * (job.layout.lists / lists) ** 0.5
        return Costs(on_gpu, encoding(texts), encoding(tokens[::7]), len(tokens), assignment, step)


def _try_stored(store: Store, model: EncoderFiles, job: Job, texts: list[str]) -> Costs:
    return try_costs(fetch_encoder(store, model), job, texts)


def _coding_seconds(layout: Layout) -> float:
    codebook = Codebook.random(layout.dimensions, layout)
    vectors = np.random.default_rng(0).standard_normal((_TRIAL_TEXTS, layout.dimensions), np.float32)
    return _seconds_each(
        lambda count: codebook.encode(np.arange(count), vectors[:count]), len(vectors), time.process_time
    )


def _seconds_each(run: Callable[[int], object], most: int, clock: Callable[[], float]) -> float:
    run(1)
    count = min(32, most)
    while True:
        start = clock()
        run(count)
        if (seconds := clock() - start) > _TRIAL_SECONDS or count == most:
            return seconds / count
        count = min(int(1.5 * count * _TRIAL_SECONDS / max(seconds, 1e-4)), most)

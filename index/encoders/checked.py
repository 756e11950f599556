"""The encoder that runs on torch. It takes the fastest method that proves to match the reference on its device."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.progress import notice
from sentbank.index.encoders import attention
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.bert import Bert
from sentbank.index.encoders.check import CHECK_TEXTS, reference_vectors
from sentbank.index.encoders.inputs import Prepared
from sentbank.index.encoders.packed import PackedRunner
from sentbank.index.encoders.reference import ReferenceRunner, load_model
from sentbank.index.encoders.spec import MODEL_FOLDER, EncoderSpec
from sentbank.index.encoders.tokens import Tokens

LEAST_COSINE = 0.999
GPU_BUDGET = 32_768
CPU_BUDGET = 512
_NO_MEMORY = (
    "The GPU has too little free memory to encode even one sentence at a time. Stop what else is using it, choose a "
    "smaller --encoder, or use the CPU by setting CUDA_VISIBLE_DEVICES to nothing."
)


class Runner(Protocol):
    def __call__(self, prepared: Any, /) -> Tensor: ...

    def halve(self) -> bool: ...


# Methods by name, in steps from the boldest to the plainest. Which is fastest within a step depends on the card.
Steps: TypeAlias = list[dict[str, Callable[[], Runner]]]


def gpu_steps(model: Any, spec: EncoderSpec) -> Steps:
    steps: Steps = []
    # The switch is for a kernel that faults, which ends the process's use of the card and so cannot be stepped past.
    if spec.kind != "transformer" and os.environ.get("SENTBANK_PACKED") != "0" and (bert := Bert.of(model)):
        packed = partial(PackedRunner, bert, spec, torch.float16, GPU_BUDGET)
        kernels = {"flash": attention.flash, "efficient": attention.efficient}
        for extras in (("graphs", "compiled"), ("graphs",), ()):
            options = dict.fromkeys(extras, True)
            steps.append(
                {
                    ", ".join(("packed", f"{name} attention", *extras)): partial(packed, kernel, **options)
                    for name, kernel in kernels.items()
                }
            )
        steps.append({"packed, attention by length": partial(packed, attention.by_length)})
    # Some families (T5) overflow float16's range, which bfloat16 has room for.
    for name, dtype in {"float16": torch.float16, "bfloat16": torch.bfloat16}.items():
        steps.append({f"sentence-transformers in {name}": partial(ReferenceRunner, model, spec, dtype)})
    return steps


def cpu_steps(model: Any, spec: EncoderSpec) -> Steps:
    if spec.kind == "transformer" or not (bert := Bert.of(model)):
        return []
    return [{"packed in float32": partial(PackedRunner, bert, spec, torch.float32, CPU_BUDGET, attention.by_length)}]


class CheckedEncoder(Encoder):
    """`method` names the one in use, and `failures` says why each bolder one is not."""

    def __init__(self, folder: Path, device: str, steps: Callable[[Any, EncoderSpec], Steps] | None = None) -> None:
        super().__init__(folder)
        try:
            self.model = load_model(folder / MODEL_FOLDER, device)
        except torch.OutOfMemoryError:
            raise SentbankError(_NO_MEMORY) from None
        if device != "cpu":
            self.batch_rows = 32_768
        self.failures: dict[str, str] = {}
        self._exact = ReferenceRunner(self.model, self.spec, torch.float32)
        self._steps = enumerate((steps or (cpu_steps if device == "cpu" else gpu_steps))(self.model, self.spec))
        self._turn = threading.Lock()  # A recording has one set of buffers.
        self._step_down()

    def _embed(self, prepared: Prepared) -> Tensor:
        with self._turn:
            return self._run(prepared)

    def _run(self, prepared: Prepared) -> Tensor:
        while self._runner is not self._exact:
            try:
                vectors = _within_memory(self._runner, prepared)
            except SentbankError:
                raise
            except Exception as error:
                self.failures[self.method] = _described(error)
                self._step_down()
                continue
            # Half precision can overflow on a rare text, which is no reason to slow down for the rest.
            if len(rows := np.flatnonzero(~vectors.isfinite().all(dim=1).cpu().numpy())):
                vectors[rows] = _within_memory(self._exact, prepared.take(rows))
            return vectors
        return _within_memory(self._exact, prepared)

    def _step_down(self) -> None:
        self._runner: Runner = self._exact
        self.method = "sentence-transformers in float32"
        for position, step in self._steps:
            if proven := {name: runner for name, make in step.items() if (runner := self._proven(name, make))}:
                self.method = min(proven, key=lambda name: self._seconds(proven[name]) if len(proven) > 1 else 0)
                self._runner = proven[self.method]
                if position == 0:
                    return
                break
        if self.failures:
            name, problem = next(iter(self.failures.items()))
            notice(f"The encoder runs as `{self.method}`, because `{name}` failed here: {problem}")

    def _proven(self, name: str, make: Callable[[], Runner]) -> Runner | None:
        try:
            runner = make()
            for rows, prepared in self._trials(runner):
                vectors = torch.nn.functional.normalize(_within_memory(runner, prepared)).cpu().numpy()
                if not (cosine := np.einsum("nd,nd->n", vectors, self._expected[rows]).min()) >= LEAST_COSINE:
                    self.failures[name] = f"its cosine to the reference is only {cosine:.4f}"
                    return None
        except SentbankError:
            raise
        except Exception as error:  # Compilers, drivers and kernels each fail in their own way.
            self.failures[name] = _described(error)
            return None
        return runner

    @cached_property
    def _expected(self) -> np.ndarray:
        return reference_vectors(self.model, self.spec.document_prompt)

    def _trials(self, runner: Runner) -> Iterator[tuple[np.ndarray, Prepared]]:
        """The sample as it is; then, if there are graphs to record, enough of it to run through each of them."""
        sample = self.prepare(CHECK_TEXTS)
        rows = np.arange(len(sample))
        yield rows, sample
        if isinstance(runner, PackedRunner) and runner.graphs and isinstance(sample, Tokens):
            rows = rows.repeat(-(-runner.budget // sample.lengths))
            yield rows, sample.take(rows)

    def _seconds(self, runner: Runner) -> float:
        """The least of three timings on a few batches of ordinary sentences."""
        prepared = self.prepare(CHECK_TEXTS[:-3] * (self.batch_rows // 64))
        timings = []
        for _ in range(3):
            start = time.perf_counter()
            _within_memory(runner, prepared).sum().item()
            timings.append(time.perf_counter() - start)
        return min(timings)


def _within_memory(runner: Runner, prepared: Prepared) -> Tensor:
    while True:
        try:
            return runner(prepared)
        except torch.OutOfMemoryError:
            if not runner.halve():
                raise SentbankError(_NO_MEMORY) from None


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"

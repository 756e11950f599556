"""Where a stage's time goes: each step's throughput, queue and idle workers, and which step holds the stage back."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

_BETWEEN_STEPS = "Starting and waiting"
_MUCH = 0.3
# "Labelling 2/3 (a teacher)" is part of "Labelling".
_PART = re.compile(r"( \d+/\d+)?( \(.*\))?$")


@dataclass
class Step:
    """`held`, `busy` and `computing` are seconds, summed over the workers."""

    name: str
    unit: str = ""
    seconds: float = 0
    done: float = 0  # Without what an earlier run had finished.
    deepest_queue: int = 0
    workers: int = 0
    on_gpus: bool = False
    held: float = 0
    busy: float = 0
    computing: float = 0  # The part of `busy` that was not spent waiting.

    @property
    def throughput(self) -> float:
        return self.done / self.seconds if self.seconds else 0

    @property
    def idle(self) -> float:
        return max(0, self.held - self.busy)

    @property
    def gpu_idle(self) -> float:
        return self.idle if self.on_gpus else 0

    @property
    def diagnosis(self) -> str:
        kind = "GPUs" if self.on_gpus else "CPUs"
        if self.name == _BETWEEN_STEPS:
            return "This part does not grow much with the job."
        if not self.busy:
            return "It ran in this process or on its shards, not on a pool of workers."
        if self.idle > _MUCH * self.held:
            advice = "Add CPUs to feed them" if self.on_gpus else "More of them would not help"
            return f"Its {kind} were idle for {self.idle / self.held:.0%} of it. {advice}."
        if not self.on_gpus and (waiting := 1 - self.computing / self.busy) > _MUCH:
            return f"Its workers waited for {waiting:.0%} of their time, on storage or on cores that others were using."
        if self.deepest_queue <= self.workers:
            return f"It had no more units than workers, so more {kind} would not help."
        return f"Its workers were busy, so more {kind} would shorten it."


@dataclass
class Usage:
    stage: str
    steps: list[Step] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __str__(self) -> str:
        lines = [f"{self.stage:<32}{self.seconds:>7,.0f} s{'rate':>28}{'queue':>9}{'workers':>9}{'idle':>6}"]
        for step in self.steps:
            if step.seconds >= max(0.5, 0.01 * self.seconds):
                pace, unit = (step.throughput / 1e6, "MB") if step.unit == "B" else (step.throughput, step.unit)
                rate = f"{pace:,.{0 if pace >= 100 else 2}f} {unit}/s" if step.done else ""
                workers = f"{step.workers}{' GPU' if step.on_gpus else ''}"
                pool = f"{step.deepest_queue:>9,}{workers:>9}{step.idle / step.held:>6.0%}" if step.held else ""
                lines.append(f"  {step.name[:30]:<30}{step.seconds:>7,.0f} s{rate:>28}{pool}".rstrip())
        if gpu_idle := sum(step.gpu_idle for step in self.steps):
            lines.append(f"  GPUs were held idle for {gpu_idle:,.0f} s in all.")
        slowest = max(self.steps, key=lambda step: step.seconds)
        share = slowest.seconds / self.seconds
        return "\n".join(
            [*lines, f"  Bottleneck: {slowest.name.lower()}, {share:.0%} of the time. {slowest.diagnosis}"]
        )


class Meter:
    """Charges the time that passes to the step that is under way."""

    # Set once Ray is connected. It is given the stage, the step and the queue's depth.
    publish: Callable[[str, Step, int], None] | None = None

    def __init__(self, stage: str) -> None:
        self.usage = Usage(stage)
        self._step = self._between = self._named(_BETWEEN_STEPS, "")
        self._workers, self._on_gpus, self._queue = 0, False, 0
        self._charged_at = time.monotonic()

    def begin(self, name: str, unit: str) -> bool:
        """False if another step is under way."""
        if self._step is not self._between:
            return False
        self.charge()
        self._step = self._named(_PART.sub("", name), unit)
        return True

    def end(self) -> None:
        self._queue = 0
        self.charge()
        self._step = self._between

    def hold(self, workers: int, *, on_gpus: bool) -> None:
        self.charge()
        self._workers, self._on_gpus = workers, on_gpus

    def charge(self, *, done: float = 0, busy: float = 0, computing: float = 0, queue: int | None = None) -> None:
        step, now = self._step, time.monotonic()
        passed, self._charged_at = now - self._charged_at, now
        self._queue = self._queue if queue is None else queue
        step.seconds += passed
        step.held += passed * self._workers
        step.done += done
        step.busy += busy
        step.computing += computing
        step.deepest_queue = max(step.deepest_queue, self._queue)
        step.workers = max(step.workers, self._workers)
        step.on_gpus |= self._on_gpus and self._workers > 0
        if Meter.publish and self.usage.stage:
            Meter.publish(self.usage.stage, step, self._queue)

    @contextmanager
    def recalling(self) -> Iterator[None]:
        """What is counted in this block was done by an earlier run."""
        before = self._step.done
        yield
        self._step.done = before

    def _named(self, name: str, unit: str) -> Step:
        if name not in (step.name for step in self.usage.steps):
            self.usage.steps.append(Step(name, unit))
        return next(step for step in self.usage.steps if step.name == name)


_meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def meter() -> Meter:
    """That of the stage which is being measured, or else one that nobody reads."""
    return _meter.get() or Meter("")


def is_measuring() -> bool:
    return _meter.get() is not None


@contextmanager
def step(name: str, unit: str = "") -> Iterator[Callable[[float], None]]:
    """Gives a function that counts what is done. A step inside another is part of that one, and counts nothing."""
    current = meter()
    if not current.begin(name, unit):
        yield lambda done: None
        return
    try:
        yield lambda done: current.charge(done=done)
    finally:
        current.end()


@contextmanager
def measuring(stage: str) -> Iterator[Usage]:
    """Inside another stage, this is part of that one."""
    current = _meter.get() or Meter(stage)
    outer = _meter.set(current)
    try:
        yield current.usage
    finally:
        current.charge()
        _meter.reset(outer)

"""The processes that train together, as one of them sees it. The default is a team of one, which needs no Ray."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from sentbank.train.checkpoints import Checkpoints
from sentbank.train.events import Advance, Event, Progress

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    """With `size` above 1, torch's default process group must be up, and every member must make the same calls."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    listener: Callable[[Event], object] = lambda event: None
    checkpoints: Checkpoints | None = None

    @classmethod
    def on_this_machine(cls, listener: Callable[[Event], object] = lambda event: None) -> "Team":
        return cls(device=torch.device("cuda" if torch.cuda.is_available() else "cpu"), listener=listener)

    def alone(self) -> "Team":
        """This member, to work on its own share. The first one's progress stands for that of all."""

        def tell(event: Event) -> None:
            if isinstance(event, Advance):
                event = event._replace(done=event.done * self.size, total=event.total * self.size)
            self.tell(event)

        return Team(device=self.device, listener=tell)

    def tell(self, event: Event) -> None:
        if self.rank == 0:
            self.listener(event)

    def progress(self, description: str | None, total: int) -> Progress:
        return Progress(self.tell, description, total)

    def gather(self, value: Value) -> list[Value]:
        """Every member's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def half_precision(self) -> torch.dtype | None:
        """The 16-bit type that this device multiplies in hardware. An emulated one is slower than float32."""
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None

    def autocast(self) -> torch.autocast:
        half = self.half_precision()
        return torch.autocast(self.device.type, dtype=half, enabled=half is not None)

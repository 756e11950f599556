"""Saving a training loop as it goes, in storage that all workers share, so that a killed one loses little."""

import json
import time
from itertools import count
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from sentbank.bank.store import Store, checksum

SECONDS_BETWEEN_SAVES = 60.0
_MAX_SHARE_SPENT_SAVING = 0.05
_CHECKSUM_BYTES = 32

# Named groups of tensors, and JSON values.
State = tuple[dict[str, dict[str, Tensor]], dict[str, Any]]


class Checkpoints:
    """One checkpoint for each loop of a stage. A stage that starts again runs its loops in the same order."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._paths = (f"{folder}/{number}" for number in count())
        self._path = ""
        self._due_at = time.monotonic() + SECONDS_BETWEEN_SAVES
        self.exists = False  # For the current loop.

    def start_loop(self) -> State | None:
        """What the next loop last saved, unless that is damaged."""
        self._path = next(self._paths)
        data = self._store.read(self._path) or b""
        content = data[_CHECKSUM_BYTES:]
        self.exists = checksum(content).encode() == data[:_CHECKSUM_BYTES]
        if not self.exists:
            return None
        tensors = load(content)
        notes = json.loads(tensors.pop("notes").numpy().tobytes())
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = tensor
        return groups, notes

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def save(self, groups: dict[str, dict[str, Tensor]], notes: dict[str, Any]) -> None:
        started = time.monotonic()
        tensors = {
            f"{group}/{name}": tensor.contiguous() for group, named in groups.items() for name, tensor in named.items()
        }
        content = save(tensors | {"notes": torch.tensor(list(json.dumps(notes).encode()), dtype=torch.uint8)})
        self._store.write(self._path, checksum(content).encode() + content)
        self.exists = True
        now = time.monotonic()
        self._due_at = now + max(SECONDS_BETWEEN_SAVES, (now - started) / _MAX_SHARE_SPENT_SAVING)

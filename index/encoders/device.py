"""Pinned copies and CUDA graphs. A CPU does each plainly, so that the code around them is the same on both."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class Cpu:
    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)

    def record(self, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return compute


class Cuda:
    def __init__(self) -> None:
        self._copies = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()

    def upload(self, array: np.ndarray) -> Tensor:
        """Returns at once. The copy runs beside earlier work, and later work waits for it."""
        with torch.cuda.stream(self._copies):
            tensor = torch.from_numpy(array).pin_memory().to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._copies)
        tensor.record_stream(torch.cuda.current_stream())
        return tensor

    def record(self, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """`compute` as one launch. Recordings share their memory, so a result lasts until any of them runs again."""
        compute()  # Compiling and loading kernels cannot be recorded.
        graph = torch.cuda.CUDAGraph()
        # The outer context puts the stream back even if the capture fails. Other threads may go on using the card.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"),
        ):
            output = compute()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay

"""The GPUs that FAISS can use in this process."""

import threading
from functools import cache
from typing import Any

import faiss

from sentbank.index.encoders.load import has_cuda

# FAISS's GPU resources serve one thread at a time.
GPU_LOCK = threading.RLock()
# Its wheels have kernels for these compute capabilities. On another card it may abort the process.
_GENERATIONS = range(7, 10)


@cache
def faiss_gpus() -> int:
    if not has_cuda():
        return 0
    import torch

    count = int(faiss.get_num_gpus())
    return count if all(torch.cuda.get_device_capability(card)[0] in _GENERATIONS for card in range(count)) else 0


def to_gpu(index: Any, device: int = 0) -> Any:
    return faiss.index_cpu_to_gpu(_resources(), device, index)


@cache
def _resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(512 << 20)  # The default would crowd other actors and the encoder.
    return resources

"""The GPUs that FAISS can use in this process."""

import threading
from functools import cache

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

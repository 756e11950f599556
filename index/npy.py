"""The header of a .npy file, for readers that stream its rows."""

from tokenize import TokenError
from typing import Any

import numpy as np


def read_header(stream: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether columns lie together, and the type of a number. Raises ValueError if it is no header."""
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    try:
        return read(stream)
    except TokenError:
        raise ValueError("its header is broken") from None

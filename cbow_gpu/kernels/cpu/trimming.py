"""Arrays indexed by word, stored without their trailing run of equal items.

Only the frequent words, which come first, are subsampled or have private rows. The trimmed array stays in the
cache, whereas the full one would be evicted by the rows that each block trains.
"""

from typing import Any

import numpy as np
from numpy import uint64

from cbow_gpu.runtime.jit import jit_inline


def trim_constant_tail(array: np.ndarray) -> np.ndarray:
    """Return `array` with its trailing run of equal items reduced to one item."""
    last_different = np.flatnonzero(array != array[-1:]).max(initial=-1)
    return array[: last_different + 2]


@jit_inline
def get_trimmed_item(array: np.ndarray, index: int) -> Any:
    """Return the item that was at `index` before `array` was trimmed. An `index` of -1 gives the last item."""
    return array[min(uint64(index), uint64(len(array) - 1))]

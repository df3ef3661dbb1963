"""Growable arrays and reusable scratch arrays."""

import threading

import numpy as np
from numpy.typing import DTypeLike


def ensure_capacity(array: np.ndarray, size: int) -> np.ndarray:
    """Return `array` if it has at least `size` items, otherwise a copy zero-padded to the next power of two."""
    if size <= len(array):
        return array
    grown = np.zeros(1 << int(size - 1).bit_length(), array.dtype)
    grown[: len(array)] = array
    return grown


class Scratch(threading.local):
    """Thread-local temporary arrays. Reuse avoids the cost of zeroing newly mapped pages for every batch."""

    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}

    def get_array(self, name: str, length: int, dtype: DTypeLike) -> np.ndarray:
        """Return an uninitialised array of `length` and `dtype`, valid until this thread next requests `name`."""
        if name not in self._arrays or len(self._arrays[name]) < length:
            self._arrays[name] = np.empty(2 * length, dtype)  # pages that are never touched take no memory
        return self._arrays[name][:length]

"""An int8 copy of a matrix's normalised rows. A query is bound by memory bandwidth, and int8 needs a quarter of it."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from cbow_gpu.runtime.jit import jit_sums
from cbow_gpu.runtime.machine import count_usable_cores

MAX_CODE = 127
ROW_ALIGNMENT = 32  # columns, so that the vectorised loop has no remainder iterations
MIN_BYTES_PER_THREAD = 1 << 21  # of codes: scanning fewer takes less time than waking a thread


class QuantisedMatrix:
    """Approximates normalised row i of `matrix` as scales[i] * codes[i]. A cosine's error is at most `max_error`."""

    def __init__(self, matrix: np.ndarray, norms: np.ndarray) -> None:
        self._codes = np.zeros((len(matrix), -(-matrix.shape[1] // ROW_ALIGNMENT) * ROW_ALIGNMENT), np.int8)
        self._core_count = count_usable_cores()
        steps = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)).clip(1e-30) / MAX_CODE
        squared_errors = np.empty(len(matrix), np.float32)
        _quantise_rows(matrix, steps, self._codes, squared_errors)
        self._scales = steps / norms
        self.max_error = float(np.fmax.reduce(np.sqrt(squared_errors) * self._scales))

    def compute_cosines(self, direction: np.ndarray, rows: slice) -> np.ndarray:
        """Return the approximate cosines of the unit vector `direction` (D,) to `rows` of the matrix."""
        codes, scales = self._codes[rows], self._scales[rows]
        padded, cosines = np.zeros(codes.shape[1], np.float32), np.empty(len(codes), np.float32)
        padded[: len(direction)] = direction
        shard_count = max(1, min(self._core_count, codes.size // MIN_BYTES_PER_THREAD))
        shards = (slice(len(codes) * i // shard_count, len(codes) * (i + 1) // shard_count) for i in range(shard_count))
        first, *others = ((codes[shard], scales[shard], padded, cosines[shard]) for shard in shards)
        futures = [_get_thread_pool(os.getpid()).submit(_compute_products, *arguments) for arguments in others]
        _compute_products(*first)
        for future in futures:
            future.result()
        return cosines


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the thread pool cached for `process_id`. A forked process does not inherit its parent's threads."""
    return ThreadPoolExecutor(count_usable_cores())


@jit_sums
def _quantise_rows(matrix: np.ndarray, steps: np.ndarray, codes: np.ndarray, squared_errors: np.ndarray) -> None:
    """Set `codes` to round(`matrix` / `steps`), and `squared_errors` to each row's sum of squared rounding errors."""
    for row in range(len(matrix)):
        inverse_step, total = np.float32(1) / steps[row], np.float32(0)
        for column in range(matrix.shape[1]):
            exact = matrix[row, column] * inverse_step
            codes[row, column] = code = np.rint(exact)
            total += (exact - code) * (exact - code)
        squared_errors[row] = total


@jit_sums
def _compute_products(codes: np.ndarray, scales: np.ndarray, direction: np.ndarray, products: np.ndarray) -> None:
    """Set `products` to (`codes` @ `direction`) * `scales`."""
    for row in range(len(codes)):
        total = np.float32(0)
        for column in range(len(direction)):
            total += np.float32(codes[row, column]) * direction[column]
        products[row] = total * scales[row]

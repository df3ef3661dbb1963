"""Compiled row sums for the CPU backend, since `np.add.at` and `np.unique` are much slower."""

import numpy as np

from cbow_gpu.runtime.jit import jit, jit_inline, jit_sums, prefetch

PREFETCH_DISTANCE = 6  # rows of lookahead, enough to hide the memory latency
CACHE_LINE_FLOATS = 16


@jit
def add_rows(table: np.ndarray, rows: np.ndarray, scales: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(rows)):
        row, scale, value = table[rows[i]], scales[i], values[i]
        for column in range(len(value)):
            row[column] += scale * value[column]


@jit
def sum_duplicate_rows(
    rows: np.ndarray, values: np.ndarray, slots: np.ndarray, unique_rows: np.ndarray, sums: np.ndarray
) -> int:
    """Write the distinct `rows` to `unique_rows`, add their `values` to `sums`, and return the distinct row count.

    `slots` is a zeroed hash table, which is filled with 1-based indices into `unique_rows`.
    """
    unique_count, mask = 0, len(slots) - 1
    for i in range(len(rows)):
        slot = rows[i] * 40_503 & mask  # 2**16 / golden ratio: disperses the frequent low row indices
        while slots[slot] and unique_rows[slots[slot] - 1] != rows[i]:
            slot = (slot + 1) & mask
        if not slots[slot]:
            unique_rows[unique_count] = rows[i]
            slots[slot] = unique_count = unique_count + 1
        total, value = sums[slots[slot] - 1], values[i]
        for column in range(len(value)):
            total[column] += value[column]
    return unique_count


@jit_sums
def sum_segments(
    table: np.ndarray, rows: np.ndarray, weights: np.ndarray, starts: np.ndarray, sums: np.ndarray
) -> None:
    """Add `weights[i] * table[rows[i]]` to `sums[s]`, for each s and each i in `starts[s]`..`starts[s + 1]` - 1."""
    for segment in range(len(sums)):
        total = sums[segment]
        for entry in range(starts[segment], starts[segment + 1]):
            _prefetch_row(table, rows, entry + PREFETCH_DISTANCE)
            row, weight = table[rows[entry]], weights[entry]
            for column in range(len(row)):
                total[column] += weight * row[column]


@jit_sums
def dot_rows(
    left: np.ndarray, left_rows: np.ndarray, right: np.ndarray, right_rows: np.ndarray, products: np.ndarray
) -> None:
    """Set each `products[n]` to the dot product of `left[left_rows[n]]` and `right[right_rows[n]]`."""
    for pair in range(len(products)):
        _prefetch_row(right, right_rows, pair + PREFETCH_DISTANCE)
        left_row, right_row, total = left[left_rows[pair]], right[right_rows[pair]], np.float32(0)
        for column in range(len(left_row)):
            total += left_row[column] * right_row[column]
        products[pair] = total


@jit_inline
def _prefetch_row(table: np.ndarray, rows: np.ndarray, index: int) -> None:
    """Prefetch table[rows[index]], if `index` is within `rows`."""
    if index < len(rows):
        row = table[rows[index]]
        for column in range(0, len(row), CACHE_LINE_FLOATS):
            prefetch(row, column)

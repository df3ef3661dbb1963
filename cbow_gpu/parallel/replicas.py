"""A CPU thread's private copies of rows, and how it merges them into the shared ones.

Threads that write the same frequent rows contend for their cache lines, so each thread trains copies of those.
It works in rounds, and merges a row every 1, 2, 4, ... rounds, depending on the row's update frequency.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from cbow_gpu.kernels.cpu import simd
from cbow_gpu.kernels.cpu.rows import WeightMatrix
from cbow_gpu.kernels.cpu.step import Kernel, prepare_block, train_group
from cbow_gpu.nn.windows import Blocks
from cbow_gpu.runtime.jit import jit, jit_inline

PREFETCH_DISTANCE = 4  # rows that are being fetched while one is merged


class Replica(NamedTuple):
    """The merge state of a thread's private rows, sorted by period. Item i is for row i of `WeightMatrix.private`."""

    rows: np.ndarray  # (P,) int64: the shared row that it copies
    periods: np.ndarray  # (P,) int64: the rounds between its merges
    contractions: np.ndarray  # (P,) float32: its contraction rate times the thread's examples between those merges
    base: np.ndarray  # (P, W): its value after the last merge
    groups_per_round: int
    clock: np.ndarray  # (1,) int64: the number of groups that the thread has trained


@jit
def train_blocks(kernel: Kernel, replica: Replica, blocks: Blocks) -> tuple[float, int]:
    """Train on `blocks` with `kernel`, and merge the rows of `replica` that are due after each round.

    Return the summed loss and the number of examples.
    """
    loss, example_count = 0.0, 0
    for block in range(len(blocks.ids)):
        group_count = prepare_block(kernel, blocks, block)
        for group in range(group_count):
            group_loss, size = train_group(kernel, group, group_count, blocks.rates[block])
            loss, example_count = loss + group_loss, example_count + size
            advance_clock(kernel.matrix, replica, blocks.rates[block])
    return loss, example_count


@jit_inline
def advance_clock(matrix: WeightMatrix, replica: Replica, lr: float32) -> None:
    """Increment `replica.clock`, and if that ends a round, merge the rows of `matrix` that are due.

    The merge is damped for the learning rate `lr`.
    """
    replica.clock[0] += 1
    clock, due_count, groups_per_round = replica.clock[0], 0, replica.groups_per_round
    if clock & (groups_per_round - 1) == 0:
        while due_count < len(replica.rows) and clock & (groups_per_round * replica.periods[due_count] - 1) == 0:
            due_count += 1
        merge_rows(matrix, replica, lr, 0, due_count)


@jit
def merge_rows(matrix: WeightMatrix, replica: Replica, lr: float32, start: int, stop: int) -> None:
    """Add the changes of the private rows `start`..`stop` - 1 of `matrix` to the shared rows, and refresh the copies.

    With d the thread's change and o the other threads' since the last merge, both relative to `replica.base`, it adds d
    - c o. The projection of d on o, c = d.o / o.o, repeats a correction that the others have made already. But c is at
    most the row's expected contraction at the learning rate `lr`, since beyond that the changes are parallel because
    the row has not converged, and do not overshoot.
    """
    width = matrix.width
    for i in range(start, stop):
        prefetch_index = min(i + PREFETCH_DISTANCE, stop - 1)
        simd.prefetch_row(simd.get_address(matrix.shared, replica.rows[uint64(prefetch_index)]), width)
        simd.prefetch_row(simd.get_address(matrix.private, prefetch_index), width)
        simd.prefetch_row(simd.get_address(replica.base, prefetch_index), width)
        shared = simd.get_address(matrix.shared, replica.rows[uint64(i)])
        private, base = simd.get_address(matrix.private, i), simd.get_address(replica.base, i)
        product, squared_norm = simd.make_zeros(simd.ONE_VECTOR), simd.make_zeros(simd.ONE_VECTOR)
        for offset in simd.get_vector_offsets(width):
            own_delta, other_delta = _load_change(base, private, offset), _load_change(base, shared, offset)
            product, squared_norm = product + own_delta * other_delta, squared_norm + other_delta * other_delta
        overlap = simd.sum_lanes(product) / (simd.sum_lanes(squared_norm) + float32(1e-30))
        overlap = max(min(overlap, lr * replica.contractions[uint64(i)], float32(1)), float32(0))
        for offset in simd.get_vector_offsets(width):
            own_delta, other_delta = _load_change(base, private, offset), _load_change(base, shared, offset)
            merged = simd.load_strip(shared + offset, simd.ONE_VECTOR) + (own_delta - overlap * other_delta)
            simd.store_strip(shared + offset, merged)
            simd.store_strip(private + offset, merged)
            simd.store_strip(base + offset, merged)


@jit_inline
def _load_change(old_row: int, new_row: int, offset: int) -> simd.Strip:
    """Return the difference between the vectors at `offset` of the rows at the addresses `new_row` and `old_row`."""
    return simd.load_strip(new_row + offset, simd.ONE_VECTOR) - simd.load_strip(old_row + offset, simd.ONE_VECTOR)

"""Row addressing for one thread. All tables are stored in one matrix, and the thread may have copies of some rows.

Loops over rows are software-pipelined: each iteration loads the address of the next row before it uses its own.
Otherwise a row's vector loads fill the processor's scheduler while they wait for their address, and block everything
behind them. On Zen 1, that stall takes half as long as reading a row of 100 floats.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from cbow_gpu.kernels.cpu import simd
from cbow_gpu.kernels.cpu.trimming import get_trimmed_item
from cbow_gpu.runtime.jit import jit_inline

SHARED = -1  # the `private_row` of a row that has no copy
ROW_MAPPING_DTYPE = np.dtype([("private_row", np.int32), ("lr_scale", float32)])  # interleaved: both are read at once
# The forward pass multiplies the row at `address` by `factor`.
ENTRY_DTYPE = np.dtype([("address", np.int64), ("lr_scale", float32), ("factor", float32)])
_LOOKAHEAD = 2  # items that a pipelined loop may read past the end of a list: the next, or the one after a centre


class WeightMatrix(NamedTuple):
    shared: np.ndarray  # (R, W): the tables, concatenated
    private: np.ndarray  # (P, W): this thread's copies
    width: simd.Width


class Section(NamedTuple):
    """The range of rows that one table occupies in a `WeightMatrix`."""

    first_row: int
    row_mappings: np.ndarray  # ROW_MAPPING_DTYPE, trimmed: each row's index in `private`, or SHARED, and its lr_scale


class RowList(NamedTuple):
    """Rows whose addresses are resolved once for a whole block.

    Owner i, such as a token, has entries starts[i]..starts[i + 1] - 1. If each owner has exactly one row, `starts` is
    None: every factor is then 1, and the loops over an owner's entries are compiled away.
    """

    entries: np.ndarray  # (N,) ENTRY_DTYPE
    starts: np.ndarray | None  # (owners + 1,) int64
    owner_capacity: int


def allocate_row_list(owner_count: int, max_rows_per_owner: int | None = None) -> RowList:
    """Allocate a list for `owner_count` owners, which have one row each if `max_rows_per_owner` is None."""
    entries = np.zeros(owner_count * (max_rows_per_owner or 1) + _LOOKAHEAD, ENTRY_DTYPE)
    starts = np.zeros(owner_count + 1 + _LOOKAHEAD, np.int64) if max_rows_per_owner else None
    return RowList(entries, starts, owner_count)


@jit_inline
def set_entry(rows: RowList, entry: int, matrix: WeightMatrix, section: Section, row: int) -> None:
    """Set `entry` of `rows` to the address in `matrix` of `row` of `section`, or of the thread's copy of that row."""
    mapping = get_trimmed_item(section.row_mappings, row)
    shared = simd.get_address(matrix.shared, section.first_row + row)
    private = simd.get_address(matrix.private, mapping.private_row)
    record = rows.entries[uint64(entry)]
    record.address = shared if mapping.private_row == SHARED else private
    record.lr_scale = mapping.lr_scale


@jit_inline
def get_first_entry(starts: np.ndarray | None, owner: int) -> int:
    if starts is None:
        return owner
    return starts[uint64(owner)]


@jit_inline
def get_entries(rows: RowList, owner: int) -> range:
    return range(get_first_entry(rows.starts, owner), get_first_entry(rows.starts, owner + 1))


@jit_inline
def get_factor(entries: np.ndarray, starts: np.ndarray | None, entry: int) -> float32:
    if starts is None:
        return float32(1)
    return entries[uint64(entry)].factor


@jit_inline
def get_strip_address(rows: RowList, entry: int, offset: int) -> int:
    """Return the address `offset` bytes into the row that `entry` of `rows` points to."""
    return simd.make_opaque(rows.entries[uint64(entry)].address + offset)


@jit_inline
def get_first_address(rows: RowList, owner: int, offset: int) -> int:
    """Return the address `offset` bytes into the first row that `owner` has in `rows`."""
    return get_strip_address(rows, get_first_entry(rows.starts, owner), offset)


@jit_inline
def prefetch_rows(rows: RowList, owner: int, width: simd.Width) -> None:
    for entry in get_entries(rows, owner):
        simd.prefetch_row(rows.entries[uint64(entry)].address, width)


@jit_inline
def touch_rows(rows: RowList, first_owner: int, owner_count: int) -> None:
    """Prefetch one cache line of each of the `rows` of `owner_count` owners, starting at `first_owner`.

    This loads their pages into the TLB.
    """
    stop = min(first_owner + owner_count, rows.owner_capacity)
    for entry in range(get_first_entry(rows.starts, min(first_owner, stop)), get_first_entry(rows.starts, stop)):
        simd.prefetch_row(rows.entries[uint64(entry)].address, simd.ONE_VECTOR)

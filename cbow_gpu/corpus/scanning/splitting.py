"""Splitting of bytes at separators. No loop branches on a byte value, since word lengths defeat branch prediction."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64

from cbow_gpu.corpus.scanning.buffers import Scratch
from cbow_gpu.runtime.jit import jit, jit_inline

# Byte classes. A marker (a line end or a NUL) is a string by itself. A joiner is _INSIDE a string only between two
# _INSIDE bytes, and is otherwise a _GAP.
_GAP, _INSIDE, _MARKER, _JOINER = 0, 1, 2, 4
_START_BIT, _STOP_BIT = 0, 1  # of a byte's edge flags: a string starts at it, or stops before it
_MASK_BITS = 64
_LOW_BITS = uint64(0x0101010101010101)  # of each of 8 bytes
_PACK_BITS = uint64(0x0102040810204080)  # multiplying by this packs those 8 bits into the top byte

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_NO_BREAK_FIRST, _NO_BREAK_SECOND = NO_BREAK_SPACE


class Syntax(NamedTuple):
    kinds: np.ndarray  # by byte value
    splits_at_no_break_space: bool

    @classmethod
    def from_separators(
        cls, separators: bytes, joiners: bytes = b"", splits_at_no_break_space: bool = False
    ) -> "Syntax":
        kinds = np.full(256, _INSIDE, np.uint8)
        kinds[list(joiners)] = _JOINER
        kinds[list(separators)] = _GAP
        kinds[list(b"\0\n")] = _MARKER
        return cls(kinds, splits_at_no_break_space)


def split_strings(data: np.ndarray, syntax: Syntax, scratch: Scratch) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop indices of the strings in `data` (uint8), split at the separators of `syntax`.

    Both arrays are views of `scratch`.
    """
    padded_length = _MASK_BITS * (len(data) // _MASK_BITS + 2)
    buffers = scratch.get_array("kinds", 2 * padded_length, np.uint8).reshape(2, -1)
    starts, stops = (scratch.get_array(name, len(data), np.int32) for name in ("starts", "stops"))
    count = _find_boundaries(data, syntax, buffers, starts, stops)
    return starts[:count], stops[:count]


@jit
def _find_boundaries(
    data: np.ndarray, syntax: Syntax, buffers: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> int:
    kinds, resolved_kinds = buffers[0], buffers[1]  # each has a leading _GAP, then one item per byte
    _classify_bytes(data, syntax, kinds)
    _resolve_joiners(kinds, resolved_kinds)
    edges = kinds
    _flag_edges(resolved_kinds, edges)
    _list_flagged_bytes(edges, _START_BIT, starts)
    return _list_flagged_bytes(edges, _STOP_BIT, stops)


@jit_inline
def _classify_bytes(data: np.ndarray, syntax: Syntax, kinds: np.ndarray) -> None:
    kinds[0] = _GAP
    for index in range(len(data)):
        kinds[index + 1] = syntax.kinds[data[index]]
    for index in range(len(data) + 1, len(kinds)):
        kinds[uint64(index)] = _GAP
    if syntax.splits_at_no_break_space:
        for offset in range(len(NO_BREAK_SPACE)):
            targets = kinds[1 + offset :]
            for index in range(len(data) - 1):
                is_space = (data[index] == _NO_BREAK_FIRST) & (data[index + 1] == _NO_BREAK_SECOND)
                targets[index] *= not is_space  # _GAP is 0, and a conditional store would not be vectorised


@jit_inline
def _resolve_joiners(kinds: np.ndarray, resolved: np.ndarray) -> None:
    resolved[0] = resolved[-1] = _GAP
    for index in range(len(kinds) - 2):
        previous, current, following = kinds[index], kinds[index + 1], kinds[index + 2]
        resolved[index + 1] = current & ~_JOINER | (current // _JOINER & previous & following)


@jit_inline
def _flag_edges(kinds: np.ndarray, edges: np.ndarray) -> None:
    edges[-1] = 0
    for index in range(len(kinds) - 1):
        previous, current = kinds[index], kinds[index + 1]
        is_edge = (previous & current & _INSIDE) == 0
        edges[index] = (is_edge & (current != _GAP)) << _START_BIT | (is_edge & (previous != _GAP)) << _STOP_BIT


@jit_inline
def _list_flagged_bytes(flags: np.ndarray, bit: int, indices: np.ndarray) -> int:
    """Write to `indices` the index of each of `flags` that has `bit` set, and return their count."""
    octets, count = flags.view(np.uint64), uint64(0)
    for block in range(len(flags) // _MASK_BITS):
        mask = uint64(0)
        for part in range(8):
            mask |= (octets[8 * block + part] >> uint64(bit) & _LOW_BITS) * _PACK_BITS >> uint64(56) << uint64(8 * part)
        while mask:
            indices[count] = _MASK_BITS * block + int(trailing_zeros(mask))
            count += uint64(1)
            mask &= mask - uint64(1)
    return int(count)

"""The embedding and the context: from an example's words to its hidden vector, and back.

It implements `nn.embedding` and `nn.contexts`, on the strip that starts `offset` bytes into each row.
"""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from cbow_gpu.kernels.cpu import simd
from cbow_gpu.kernels.cpu.examples import GroupMember, get_first_context_token, get_next_context_token
from cbow_gpu.kernels.cpu.rows import (
    RowList,
    Section,
    WeightMatrix,
    allocate_row_list,
    get_entries,
    get_factor,
    get_first_address,
    get_first_entry,
    get_strip_address,
    set_entry,
)
from cbow_gpu.kernels.cpu.simd import Strip, Width
from cbow_gpu.nn.windows import GROUP_SIZE
from cbow_gpu.runtime.jit import jit_inline
from cbow_gpu.runtime.ragged import Ragged


class BodyState(NamedTuple):
    inputs: Section
    rows: RowList  # by token: its word's row, followed by its n-grams' rows


class Subwords(NamedTuple):
    section: Section
    ngrams: Ragged  # each word's rows


class Positions(NamedTuple):
    """The buffers of the position weights, of padded width P: a row's first strips, or part of its first strip."""

    section: Section
    rows: RowList  # by slot
    width: Width
    mask: np.ndarray  # (1, P): 1 in the weighted dimensions, and 0 in the padding
    vectors: np.ndarray  # (GROUP_SIZE * slots, P): the members' context vectors, saved for the backward pass
    gradients: np.ndarray  # (slots, P), summed over a group


def allocate_positions(section: Section, slot_count: int, dimension_count: int, row_width: Width) -> Positions:
    """Allocate the buffers for the position weights in `section`, which has a row for each of `slot_count` slots.

    The weights apply to the first `dimension_count` floats of a row of `row_width`.
    """
    width = simd.truncate_width(row_width, dimension_count)
    mask, vectors, gradients = (simd.allocate_rows(width, count) for count in (1, GROUP_SIZE * slot_count, slot_count))
    mask[:, :dimension_count] = 1
    return Positions(section, allocate_row_list(slot_count), width, mask, vectors, gradients)


@jit_inline
def look_up_tokens(
    body: BodyState, subwords: Subwords | None, matrix: WeightMatrix, tokens: np.ndarray, exact: bool
) -> None:
    """Fill `body.rows` with the addresses in `matrix` of the rows of a block's `tokens`.

    With `subwords`, each token also has its n-grams' rows. If `exact`, a token's gradient is divided among its rows.
    """
    rows, entry = body.rows, 0
    for token in range(len(tokens)):
        word = max(tokens[token], 0)  # no window contains a BREAK, so its row is arbitrary
        set_entry(rows, entry, matrix, body.inputs, word)
        entry += 1
        if subwords is not None:
            for i in range(subwords.ngrams.starts[word], subwords.ngrams.starts[word + 1]):
                set_entry(rows, entry, matrix, subwords.section, subwords.ngrams.values[i])
                entry += 1
            _average_entries(rows.entries, rows.starts, token, entry, exact)


@jit_inline
def _average_entries(entries: np.ndarray, starts: np.ndarray, token: int, stop: int, exact: bool) -> None:
    """Set the factors of the `entries` of `token` so that its vector is their mean, and record `stop` in `starts`.

    `stop` is the index after the token's last entry. If `exact`, each entry's `lr_scale` is multiplied by its factor.
    """
    starts[token + 1] = stop
    for entry in range(starts[token], stop):
        entries[entry].factor = 1 / (stop - starts[token])
        entries[entry].lr_scale *= entries[entry].factor if exact else 1


@jit_inline
def look_up_positions(positions: Positions | None, matrix: WeightMatrix) -> None:
    if positions is not None:
        for slot in range(len(positions.gradients)):
            set_entry(positions.rows, slot, matrix, positions.section, slot)


@jit_inline
def compute_hidden(
    rows: RowList, positions: Positions | None, member: GroupMember, g: int, offset: int, width: Width, window: int
) -> Strip:
    """Return the strip of `width` at byte `offset` of the hidden vector of `member`, which has index `g` in its group.

    The hidden vector is the mean of the context vectors v_c in `rows`, or of (1 + p_c) v_c with `positions`. `window`
    is the number of slots before the centre.
    """
    total, weight, centre = simd.make_zeros(width), member.weight, int64(member.centre)
    next_token = get_first_context_token(member, window)
    next_address = get_first_address(rows, next_token, offset)
    next_weights = _get_weights_address(positions, member.first, offset)
    for slot in range(int64(member.first), int64(member.last)):
        token, next_token = next_token, get_next_context_token(next_token, centre)
        vector = simd.make_zeros(width)  # v_c, of which only the weighted part is ever computed
        for entry in get_entries(rows, token):
            address, next_address = next_address, _get_next_address(rows, entry, token, next_token, offset)
            row, factor = simd.load_strip(address, width), get_factor(rows.entries, rows.starts, entry)
            total, vector = total + weight * factor * row, vector + factor * row
        if positions is not None and offset < simd.get_size(positions.width):
            weights, next_weights = next_weights, _get_weights_address(positions, slot + 1, offset)
            weighted_part = simd.make_zeros(positions.width) + vector
            simd.store_strip(_get_saved_vector_address(positions, g, slot) + offset, weighted_part)
            total = total + weight * (simd.load_strip(weights, positions.width) * weighted_part)
    return total


@jit_inline
def update_context(
    rows: RowList, positions: Positions | None, member: GroupMember, g: int, offset: int, change: Strip, window: int
) -> None:
    """Apply `change`, the strip of -lr d_hidden at byte `offset`, to the context `rows` of `member`.

    With `positions`, also accumulate the position gradients. `g` is the member's index in its group, and `window` the
    number of slots before the centre.
    """
    centre, next_token = int64(member.centre), get_first_context_token(member, window)
    next_address = get_first_address(rows, next_token, offset)
    next_weights = _get_weights_address(positions, member.first, offset)
    for slot in range(int64(member.first), int64(member.last)):
        token, next_token = next_token, get_next_context_token(next_token, centre)
        token_change = change
        if positions is not None and offset < simd.get_size(positions.width):
            weights, next_weights = next_weights, _get_weights_address(positions, slot + 1, offset)
            vector = simd.load_strip(_get_saved_vector_address(positions, g, slot) + offset, positions.width)
            gradient = simd.get_row_address(positions.gradients, slot, positions.width) + offset
            simd.accumulate_strip(gradient, 1, vector * change)
            token_change = change + simd.load_strip(weights, positions.width) * change
        for entry in get_entries(rows, token):
            address, next_address = next_address, _get_next_address(rows, entry, token, next_token, offset)
            simd.accumulate_strip(address, rows.entries[uint64(entry)].lr_scale, token_change)


@jit_inline
def _get_next_address(rows: RowList, entry: int, token: int, next_token: int, offset: int) -> int:
    """Return the address `offset` bytes into the row that is read after `entry` of `rows`.

    That is the next row of `token`, or the first row of `next_token` if `token` has no more.
    """
    is_last = entry + 1 == get_first_entry(rows.starts, token + 1)
    return get_strip_address(rows, get_first_entry(rows.starts, next_token) if is_last else entry + 1, offset)


@jit_inline
def _get_weights_address(positions: Positions | None, slot: int, offset: int) -> int:
    if positions is None:
        return 0
    return get_strip_address(positions.rows, slot, offset)


@jit_inline
def _get_saved_vector_address(positions: Positions, g: int, slot: int) -> int:
    return simd.get_row_address(positions.vectors, slot * GROUP_SIZE + g, positions.width)


@jit_inline
def update_positions(positions: Positions | None, members: np.ndarray, size: int) -> None:
    """Apply and clear the gradients in `positions`, for the slots used by the first `size` of `members`."""
    if positions is not None:
        rows, width = positions.rows, positions.width
        first, last = int64(members[0].first), int64(members[0].last)
        for g in range(1, size):
            first, last = min(first, members[g].first), max(last, members[g].last)
        for offset in simd.get_strip_offsets(width):
            mask = simd.load_strip(simd.get_address(positions.mask, 0) + offset, width)
            next_address = get_strip_address(rows, first, offset)
            for slot in range(first, last):
                address, next_address = next_address, get_strip_address(rows, slot + 1, offset)
                gradient = simd.get_row_address(positions.gradients, slot, width) + offset
                simd.accumulate_strip(
                    address, rows.entries[uint64(slot)].lr_scale, mask * simd.load_strip(gradient, width)
                )
                simd.store_strip(gradient, simd.make_zeros(width))

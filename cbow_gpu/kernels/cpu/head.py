"""The logistic head, as in `nn.logistic`: from a group's hidden vectors to its loss and their changes.

A member is scored against its *target rows* (the target's row, or its path in a tree), and against the noise rows
that the group shares. Each score is a *term* of the loss. Term k * GROUP_SIZE + g is that of noise row k and member g,
and the target rows' terms follow, member by member.
A term's *error* is -sign * score, which is positive when the score has the wrong sign.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from cbow_gpu.kernels.cpu import simd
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
from cbow_gpu.kernels.cpu.simd import LANES, ONE_VECTOR, Strip, Width
from cbow_gpu.nn import rng
from cbow_gpu.nn.windows import GROUP_SIZE
from cbow_gpu.runtime.jit import jit_inline, prefetch

MAX_ERROR = 16  # above this, the sigmoid is 1 to float32's precision
NO_ERROR = -1e6  # gives a term no loss and no gradient
PREFETCHED_NODES = 6  # at the start of a path; those nearer the root are in the cache already
ALIAS_PREFETCH_DISTANCE = 8  # groups: drawing their noise words takes longer than a cache miss

# A sigmoid is a long chain of dependent instructions, so several vectors of them are interleaved.
_SIGMOID_WIDTH = simd.compute_width(GROUP_SIZE * 6)  # all the terms of a group, with word2vec's 5 negatives
SIGMOID_BATCH_SIZE = len(_SIGMOID_WIDTH[0]) * LANES
_GROUP_WIDTH = simd.compute_width(GROUP_SIZE * LANES)  # one vector for each member


class Tree(NamedTuple):
    paths: np.ndarray  # (V, L) int32
    codes: np.ndarray  # (V, L) int8


class HeadState(NamedTuple):
    outputs: Section
    alias: np.ndarray  # (V,) uint64, the noise distribution
    negatives: int
    targets: RowList  # by token; in a tree, the factors are the signs
    noise: RowList  # `negatives` entries for each of the block's groups
    first_terms: np.ndarray  # (GROUP_SIZE,) int64: where each member's terms start among the target terms
    partial_errors: np.ndarray  # (target terms * LANES,) float32: a vector for each, whose lanes sum to its error
    errors: np.ndarray  # (terms,) float32
    steps: np.ndarray  # (terms,) float32: lr d_error


def allocate_head(
    outputs: Section, alias: np.ndarray, depth: int | None, negatives: int, token_count: int, group_count: int
) -> HeadState:
    """Allocate the head's buffers for a block of `token_count` tokens and `group_count` groups.

    `outputs` locates the output table. Each group draws `negatives` noise words from the `alias` table. `depth` is the
    maximum path length in the Huffman tree, or None for negative sampling.
    """
    target_term_count = GROUP_SIZE * (depth or 1)
    padded_term_count = GROUP_SIZE * negatives + target_term_count + SIGMOID_BATCH_SIZE
    return HeadState(
        outputs=outputs,
        alias=alias,
        negatives=negatives,
        targets=allocate_row_list(token_count, depth),
        noise=allocate_row_list(group_count * negatives),
        first_terms=simd.allocate_aligned(GROUP_SIZE, np.int64),
        partial_errors=simd.allocate_aligned(target_term_count * LANES),
        errors=simd.allocate_aligned(padded_term_count),
        steps=simd.allocate_aligned(padded_term_count),
    )


@jit_inline
def look_up_targets(head: HeadState, tree: Tree | None, matrix: WeightMatrix, tokens: np.ndarray) -> None:
    """Fill `head.targets` with the addresses in `matrix` of the target rows of a block's `tokens`.

    A token's target rows are the nodes on its path in `tree`, or its word's output row if `tree` is None.
    """
    for token in range(len(tokens)):
        word = max(tokens[token], 0)  # a BREAK is never a target, so its row is arbitrary
        if tree is None:
            set_entry(head.targets, token, matrix, head.outputs, word)
        else:
            _look_up_path(head, head.targets.starts, tree, matrix, token, word)


@jit_inline
def _look_up_path(head: HeadState, starts: np.ndarray, tree: Tree, matrix: WeightMatrix, token: int, word: int) -> None:
    entry, path, code = starts[token], tree.paths[word], tree.codes[word]
    for depth in range(len(code)):
        if code[depth] == 0:
            break
        set_entry(head.targets, entry, matrix, head.outputs, path[depth])
        head.targets.entries[uint64(entry)].factor = code[depth]
        entry += 1
    starts[token + 1] = entry


@jit_inline
def draw_noise(head: HeadState, matrix: WeightMatrix, counters: np.ndarray) -> None:
    """Draw noise words for each group's RNG counter in `counters`, and list their rows of `matrix` in `head.noise`."""
    entries = head.noise.entries  # each address holds a word index until the second loop replaces it
    for group in range(len(counters)):
        prefetch_counter = counters[uint64(min(group + ALIAS_PREFETCH_DISTANCE, len(counters) - 1))]
        for k in range(head.negatives):
            prefetch(
                head.alias,
                rng.scale_bits_to_range(
                    uint64(len(head.alias)), rng.generate_bits(prefetch_counter, rng.NOISE_STREAM + uint64(k))
                ),
            )
            entries[uint64(group * head.negatives + k)].address = rng.draw_noise_word(
                counters[group], uint64(k), head.alias
            )
    for entry in range(len(counters) * head.negatives):  # a separate short loop, so that its cache misses overlap
        set_entry(head.noise, entry, matrix, head.outputs, entries[entry].address)


@jit_inline
def prefetch_target(targets: RowList, centre: int, width: Width) -> None:
    first = get_first_entry(targets.starts, centre)
    for entry in range(first, min(get_first_entry(targets.starts, centre + 1), first + PREFETCHED_NODES)):
        simd.prefetch_row(targets.entries[uint64(entry)].address, width)


@jit_inline
def prefetch_noise(head: HeadState, group: int, g: int, width: Width) -> None:
    """Prefetch the noise rows `g`, `g` + GROUP_SIZE, ... of `group` in `head`. `width` is the row width."""
    while g < head.negatives:
        simd.prefetch_row(head.noise.entries[uint64(group * head.negatives + g)].address, width)
        g += GROUP_SIZE


@jit_inline
def score_target(
    head: HeadState, centre: int, next_address: int, term: int, offset: int, hidden: Strip, width: Width
) -> int:
    """Add the contribution of the strip `hidden` to the errors in `head` of the target terms, starting at `term`.

    `next_address` is the address of the strip of `width` at byte `offset` in the first target row of the token
    `centre`. Return the index of the next unused term.
    """
    rows = head.targets
    for entry in get_entries(rows, centre):
        address, next_address = next_address, get_strip_address(rows, entry + 1, offset)
        error = -get_factor(rows.entries, rows.starts, entry) * simd.sum_vectors(
            hidden * simd.load_strip(address, width)
        )
        destination = simd.get_address(head.partial_errors, term * LANES)
        simd.store_strip(destination, error if offset == 0 else error + simd.load_strip(destination, ONE_VECTOR))
        term += 1
    return term


@jit_inline
def score_noise(head: HeadState, group: int, members: np.ndarray, size: int, hidden: np.ndarray, width: Width) -> None:
    """Write the errors of the noise terms of `group` to `head.errors`.

    The first `size` of `members` are valid, and their hidden vectors are the rows of `hidden`, each of `width`.
    """
    rows, first = head.noise, group * head.negatives
    next_address = get_strip_address(rows, first, 0)
    for k in range(head.negatives):
        address, next_address = next_address, get_strip_address(rows, first + k + 1, 0)
        sums = simd.make_zeros(_GROUP_WIDTH)
        for offset in simd.get_vector_offsets(width):
            column = simd.load_strided(simd.get_address(hidden, 0) + offset, simd.get_stride(width), _GROUP_WIDTH)
            sums = sums + column * simd.load_strided(address + offset, 0, _GROUP_WIDTH)
        simd.store_lane_sums(simd.get_address(head.errors, k * GROUP_SIZE), sums)

    for g in range(GROUP_SIZE):  # mask the absent members, and any noise word that is the member's target
        target = head.targets.entries[uint64(members[g].centre)].address
        for k in range(head.negatives):
            if get_strip_address(rows, first + k, 0) == target or g >= size:
                head.errors[uint64(k * GROUP_SIZE + g)] = NO_ERROR


@jit_inline
def compute_steps(head: HeadState, target_term_count: int, lr: float32) -> float32:
    """Fill `head.steps` for a group's noise terms and `target_term_count` target terms, and return the group's loss.

    Each step is the learning rate `lr` times the derivative of the loss with respect to the term's error.
    """
    first_target_term = GROUP_SIZE * head.negatives
    for term in range(0, target_term_count, GROUP_SIZE):
        partial_errors = simd.load_strip(simd.get_address(head.partial_errors, term * LANES), _GROUP_WIDTH)
        simd.store_lane_sums(simd.get_address(head.errors, first_target_term + term), partial_errors)
    term_count = first_target_term + target_term_count
    for term in range(term_count, term_count + -term_count % SIGMOID_BATCH_SIZE):
        head.errors[uint64(simd.make_opaque(term))] = NO_ERROR  # too short a loop to gain from vectorisation

    loss = simd.make_zeros(ONE_VECTOR)
    for term in range(0, term_count, SIGMOID_BATCH_SIZE):
        sigmoid, softplus = _compute_logistic(simd.load_strip(simd.get_address(head.errors, term), _SIGMOID_WIDTH))
        simd.store_strip(simd.get_address(head.steps, term), lr * sigmoid)
        loss = loss + simd.sum_vectors(softplus)
    return simd.sum_lanes(loss)


@jit_inline
def compute_hidden_delta(head: HeadState, group: int, g: int, centre: int, offset: int, width: Width) -> Strip:
    """Return the strip of `width` at byte `offset` of -lr d_hidden, computed from `head.steps`.

    The result is for member `g` of `group`, whose target is the token `centre`.
    """
    targets, noise, first = head.targets, head.noise, group * head.negatives
    next_target, next_noise = get_first_address(targets, centre, offset), get_strip_address(noise, first, offset)
    change, term = simd.make_zeros(width), GROUP_SIZE * head.negatives + head.first_terms[uint64(g)]
    for entry in get_entries(targets, centre):
        address, next_target = next_target, get_strip_address(targets, entry + 1, offset)
        step = get_factor(targets.entries, targets.starts, entry) * head.steps[uint64(term)]
        change, term = change + step * simd.load_strip(address, width), term + 1
    for k in range(head.negatives):
        address, next_noise = next_noise, get_strip_address(noise, first + k + 1, offset)
        change = change - head.steps[uint64(k * GROUP_SIZE + g)] * simd.load_strip(address, width)
    return change


@jit_inline
def update_target(head: HeadState, g: int, centre: int, hidden: np.ndarray, width: Width) -> None:
    """Apply `head.steps` to the target rows of member `g`, whose target is the token `centre`.

    The member's hidden vector is row `g` of `hidden`, and `width` is the row width.
    """
    rows = head.targets
    for offset in simd.get_strip_offsets(width):
        next_address = get_first_address(rows, centre, offset)
        term = GROUP_SIZE * head.negatives + head.first_terms[uint64(g)]
        strip = simd.load_strip(simd.get_row_address(hidden, g, width) + offset, width)
        for entry in get_entries(rows, centre):
            address, next_address = next_address, get_strip_address(rows, entry + 1, offset)
            step = get_factor(rows.entries, rows.starts, entry) * head.steps[uint64(term)]
            simd.accumulate_strip(address, rows.entries[uint64(entry)].lr_scale * step, strip)
            term += 1


@jit_inline
def update_noise(head: HeadState, group: int, hidden: np.ndarray, width: Width) -> None:
    """Update each noise row of `group` once, with the `head.steps` of all members.

    The members' hidden vectors are the rows of `hidden`, and `width` is the row width.
    """
    rows, first = head.noise, group * head.negatives
    for offset in simd.get_strip_offsets(width):
        next_address = get_strip_address(rows, first, offset)
        for k in range(head.negatives):
            address, next_address = next_address, get_strip_address(rows, first + k + 1, offset)
            strip = simd.make_zeros(width)
            for g in range(GROUP_SIZE):
                step = head.steps[uint64(k * GROUP_SIZE + g)]
                strip = strip + step * simd.load_strip(simd.get_row_address(hidden, g, width) + offset, width)
            simd.accumulate_strip(address, -rows.entries[uint64(first + k)].lr_scale, strip)


@jit_inline
def _compute_logistic(error: Any) -> tuple[Any, Any]:
    """Return sigmoid(`error`) and ln(1 + exp(error)), by series, since a call to exp() would spill the registers."""
    x = simd.minimum(error, MAX_ERROR) * (-1 / 32)
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(5):  # exp(-error) = exp(-error / 32) ** 32
        power = power * power
    sigmoid = 1 / (1 + power)
    # With p = min(sigmoid, 1 - sigmoid), the loss is max(error, 0) - ln(1 - p), and -ln(1 - p) = 2 atanh(z).
    p = simd.minimum(sigmoid, 1 - sigmoid)
    z = p / (2 - p)
    square = z * z
    log = z * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9)))))
    return sigmoid, log + (error - simd.minimum(0, error))

"""Generation of groups of examples from a block of ids, as `nn.windows` defines them."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import int64, uint64

from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.kernels.cpu.trimming import get_trimmed_item, trim_constant_tail
from cbow_gpu.kernels.params import KernelParams
from cbow_gpu.nn import rng
from cbow_gpu.nn.windows import GROUP_SIZE, Blocks, compute_slot_offset
from cbow_gpu.runtime.jit import jit_inline

for _function in (
    rng.generate_bits,
    rng.scale_bits_to_range,
    rng.is_kept,
    rng.draw_radius,
    rng.draw_noise_word,
    compute_slot_offset,
):
    register_jitable(_function)

# The target's index in `tokens`, and its context, which is slots first..last - 1.
# A group's member also has each context word's weight in the mean: 1 / (last - first).
WINDOW_DTYPE = np.dtype([("centre", np.int32), ("first", np.int32), ("last", np.int32), ("weight", np.float32)])
GroupMember = Any  # one WINDOW_DTYPE of a group


class ExampleBuffers(NamedTuple):
    """One thread's buffers for a block's examples."""

    thresholds: np.ndarray  # uint32, trimmed: for subsampling
    tokens: np.ndarray  # (T,) int32, the ids that subsampling kept
    columns: np.ndarray  # (T,) int32, each token's column in the block
    targets: np.ndarray  # (B,) WINDOW_DTYPE, each as wide as its line allows
    groups: np.ndarray  # (N, GROUP_SIZE) WINDOW_DTYPE
    sizes: np.ndarray  # (N,) int32, each group's number of members
    counters: np.ndarray  # (N,) uint64


def allocate_examples(
    params: KernelParams, thresholds: np.ndarray, block_size: int, block_width: int
) -> ExampleBuffers:
    """Allocate the buffers for blocks of `block_size` targets among `block_width` ids.

    `params` determines the maximum number of groups, and `thresholds` are the words' subsampling thresholds.
    """
    group_count = -(-block_size // GROUP_SIZE) * (params.slots if params.skip_gram else 1)
    return ExampleBuffers(
        thresholds=trim_constant_tail(thresholds),
        tokens=np.zeros(block_width, np.int32),
        columns=np.zeros(block_width, np.int32),
        targets=np.zeros(block_size, WINDOW_DTYPE),
        groups=np.zeros((group_count, GROUP_SIZE), WINDOW_DTYPE),
        sizes=np.zeros(group_count, np.int32),
        counters=np.zeros(group_count, np.uint64),
    )


@jit_inline
def get_first_context_token(member: GroupMember, window: int) -> int:
    """Return the token index of the first context word of `member`, given `window` slots before the centre."""
    return int64(member.centre) + compute_slot_offset(int64(member.first), window)


@jit_inline
def get_next_context_token(token: int, centre: int) -> int:
    """Return the index in `tokens` of the context word after `token`, skipping `centre`."""
    return token + 1 + (token + 1 == centre)


@jit_inline
def generate_examples(examples: ExampleBuffers, blocks: Blocks, block: int, params: KernelParams) -> tuple[int, int]:
    """Fill `examples` from `blocks` at index `block`, with the window settings in `params`.

    Return the number of tokens and the number of groups.
    """
    counter = uint64(blocks.starts[block]) + blocks.key
    token_count = _subsample_ids(examples, blocks.ids[block], counter)
    target_count = _find_targets(examples, token_count, blocks, block, params)
    return token_count, _assign_groups(examples, target_count, counter, params)


@jit_inline
def _subsample_ids(examples: ExampleBuffers, ids: np.ndarray, counter: uint64) -> int:
    kept_count = uint64(0)
    for column in range(len(ids)):
        examples.tokens[kept_count], examples.columns[kept_count] = ids[column], column
        kept_count += uint64(rng.is_kept(counter + uint64(column), get_trimmed_item(examples.thresholds, ids[column])))
    return int(int64(kept_count))


@jit_inline
def _find_targets(examples: ExampleBuffers, token_count: int, blocks: Blocks, block: int, params: KernelParams) -> int:
    count, last_break, next_break = 0, 0, 0
    for centre in range(1, token_count - 1):
        if centre > next_break:
            last_break, next_break = centre - 1, centre
            while examples.tokens[uint64(next_break)] != BREAK:
                next_break += 1
        column = examples.columns[centre]
        if centre == next_break or not blocks.margin <= column < blocks.ids.shape[1] - blocks.margin:
            continue
        if params.stride > 1 and (blocks.starts[block] + column) % params.stride != params.phase:
            continue
        first = max(params.window - (centre - last_break - 1), 0)
        last = min(params.window + (next_break - centre - 1), params.slots)
        target = examples.targets[uint64(count)]
        target.centre, target.first, target.last = centre, first, last
        count += last - first >= params.min_context
    return count


@jit_inline
def _assign_groups(examples: ExampleBuffers, target_count: int, counter: uint64, params: KernelParams) -> int:
    """Assign the first `target_count` targets of `examples` to groups, and return the group count.

    `counter` is the block's RNG counter, which seeds each group. `params` has the window settings; with skip-gram,
    there is a group per window pair.
    """
    window, stride, count = params.window, -(-target_count // GROUP_SIZE), uint64(0)
    for group in range(stride):
        radius = int64(rng.draw_radius(counter + uint64(group), uint64(window))) if params.random_radius else window
        for pair in range(2 * radius if params.skip_gram else 1):
            size, index = uint64(0), group
            while index < target_count:
                target, member = examples.targets[uint64(index)], examples.groups[count, size]
                first, last = max(target.first, window - radius) + pair, min(target.last, window + radius)
                member.centre, member.first, member.last = target.centre, first, first + 1 if params.skip_gram else last
                member.weight = np.float32(1) / np.float32(member.last - first)
                size += uint64(first < last)
                index += stride
            examples.sizes[count] = size
            examples.counters[count] = counter + uint64(group) + uint64(pair) * rng.PAIR_INCREMENT
            count += uint64(size > 0)
    return int(int64(count))

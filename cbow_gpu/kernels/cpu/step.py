"""The fused step on the CPU: `nn.network` with a logistic head and SGD, where a batch is one group.

Numba compiles it for each row width, and omits the parts that are None.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from cbow_gpu.kernels.cpu import body, head, simd
from cbow_gpu.kernels.cpu.body import BodyState, Positions, Subwords, allocate_positions
from cbow_gpu.kernels.cpu.examples import ExampleBuffers, allocate_examples, generate_examples
from cbow_gpu.kernels.cpu.head import HeadState, Tree, allocate_head
from cbow_gpu.kernels.cpu.rows import (
    Section,
    WeightMatrix,
    allocate_row_list,
    get_first_address,
    prefetch_rows,
    touch_rows,
)
from cbow_gpu.kernels.params import KernelParams
from cbow_gpu.nn.logistic import HierarchicalSoftmax, NegativeSampling
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import GROUP_SIZE, Blocks
from cbow_gpu.runtime.jit import jit_inline

# A TLB miss on a rare row stalls the pipeline, even in a prefetch. The processor overlaps the page walks of
# consecutive prefetches, so the new rows of a batch of groups are touched together, before they are prefetched.
TLB_BATCH_SIZE = 8  # groups
TLB_DISTANCE = 2  # groups from the current one to the batch: the next group is being prefetched already


class Kernel(NamedTuple):
    """One thread's parameters, weight matrix and buffers for the fused training step."""

    params: KernelParams
    matrix: WeightMatrix
    examples: ExampleBuffers
    body: BodyState
    head: HeadState
    hidden: np.ndarray  # (GROUP_SIZE, W)
    subwords: Subwords | None
    positions: Positions | None
    tree: Tree | None


def create_kernel(
    network: Network, matrix: WeightMatrix, sections: dict[str, Section], block_size: int, block_width: int
) -> Kernel:
    """Create one thread's kernel for training `network`, on blocks of `block_size` targets among `block_width` ids.

    `matrix` holds the weights, and `sections` maps each table's name to its rows in `matrix`.
    """
    settings, params = network.settings, KernelParams.from_settings(network.settings)
    examples = allocate_examples(params, network.windows.thresholds, block_size, block_width)

    subwords = Subwords(sections["subwords"], network.ngrams) if network.ngrams else None
    max_rows_per_word = 1 + int(network.ngrams.sizes.max()) if network.ngrams else None

    positions = None
    if settings.position_width:
        positions = allocate_positions(
            sections["positions"], settings.slot_count, settings.position_width, matrix.width
        )

    if isinstance(network.head, NegativeSampling):
        alias, tree, depth = network.head.alias, None, None
    else:
        assert isinstance(network.head, HierarchicalSoftmax)
        alias, tree, depth = (
            np.zeros(0, np.uint64),
            Tree(network.head.paths, network.head.codes),
            network.head.score_count,
        )

    return Kernel(
        params=params,
        matrix=matrix,
        examples=examples,
        body=BodyState(sections["inputs"], allocate_row_list(block_width, max_rows_per_word)),
        head=allocate_head(sections["outputs"], alias, depth, params.negatives, block_width, len(examples.groups)),
        hidden=simd.allocate_rows(matrix.width, GROUP_SIZE),
        subwords=subwords,
        positions=positions,
        tree=tree,
    )


@jit_inline
def prepare_block(kernel: Kernel, blocks: Blocks, block: int) -> int:
    """Generate the groups of `blocks` at index `block`, and look up their rows, in the buffers of `kernel`.

    Return the number of groups.
    """
    examples = kernel.examples
    token_count, group_count = generate_examples(examples, blocks, block, kernel.params)
    tokens = examples.tokens[:token_count]
    body.look_up_tokens(kernel.body, kernel.subwords, kernel.matrix, tokens, kernel.params.exact)
    body.look_up_positions(kernel.positions, kernel.matrix)
    head.look_up_targets(kernel.head, kernel.tree, kernel.matrix, tokens)
    head.draw_noise(kernel.head, kernel.matrix, examples.counters[:group_count])
    return group_count


@jit_inline
def train_group(kernel: Kernel, group: int, group_count: int, lr: float32) -> tuple[float32, int]:
    """Train on `group`, one of the `group_count` groups prepared in `kernel`, at the learning rate `lr`.

    Return the group's summed loss and its number of examples.
    """
    examples, width, window = kernel.examples, kernel.matrix.width, kernel.params.window
    members, size = examples.groups[uint64(group)], examples.sizes[uint64(group)]
    inputs, targets, first_terms = kernel.body.rows, kernel.head.targets, kernel.head.first_terms
    if group % TLB_BATCH_SIZE == 0 and group + TLB_DISTANCE < group_count:
        _touch_batch(kernel, group + TLB_DISTANCE)
    # Rows are prefetched a few at a time, since a burst would stall the processor, and shortly before their use,
    # since they evict the members' contexts from the L1 cache.
    next_members = examples.groups[uint64(min(group + 1, group_count - 1))]

    term_count = 0
    for g in range(size):
        member, first_terms[g] = members[g], term_count
        head.prefetch_noise(kernel.head, group, g, width)
        for offset in simd.get_strip_offsets(width):
            target = get_first_address(targets, member.centre, offset)  # early, as in a pipelined loop
            hidden = body.compute_hidden(inputs, kernel.positions, member, g, offset, width, window)
            simd.store_strip(simd.get_row_address(kernel.hidden, g, width) + offset, hidden)
            term_count = head.score_target(kernel.head, member.centre, target, first_terms[g], offset, hidden, width)
    head.score_noise(kernel.head, group, members, size, kernel.hidden, width)
    loss = head.compute_steps(kernel.head, term_count, lr)

    # Each table is written only after every member has read it, so that all members see the same weights.
    for g in range(size - 1, -1, -1):  # the last member's context is the most likely to be in the L1 cache still
        member = members[uint64(g)]
        prefetch_rows(inputs, min(next_members[uint64(g)].centre + window, len(examples.tokens) - 1), width)
        for offset in simd.get_strip_offsets(width):
            change = head.compute_hidden_delta(kernel.head, group, g, member.centre, offset, width)
            if kernel.params.exact:
                change = member.weight * change
            body.update_context(inputs, kernel.positions, member, g, offset, change, window)
    head.update_noise(kernel.head, group, kernel.hidden, width)
    for g in range(size):
        head.prefetch_target(targets, next_members[g].centre, width)
        head.update_target(kernel.head, g, members[g].centre, kernel.hidden, width)
    body.update_positions(kernel.positions, members, size)
    return loss, size


@jit_inline
def _touch_batch(kernel: Kernel, first_group: int) -> None:
    """Load into the TLB the pages of the rows first used by TLB_BATCH_SIZE groups of `kernel`, from `first_group`."""
    negatives, members = kernel.head.negatives, kernel.examples.groups[uint64(first_group)]
    touch_rows(kernel.head.noise, first_group * negatives, TLB_BATCH_SIZE * negatives)
    for g in range(kernel.examples.sizes[uint64(first_group)]):  # each member advances by about one token per group
        touch_rows(kernel.head.targets, members[g].centre, TLB_BATCH_SIZE)
        touch_rows(kernel.body.rows, members[g].centre + kernel.params.window, TLB_BATCH_SIZE)

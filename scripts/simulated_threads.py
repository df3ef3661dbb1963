#!/usr/bin/env python
"""Run `cbow-gpu train` as if every thread had a core: simulated_threads.py train CORPUS --threads 64 ...

Real threads on few cores have time slices of milliseconds, so their private rows rarely become stale. Here threads
are scheduled round-robin, so all others have updated the weights before each merge. This measures quality, not speed.
"""

from collections import deque

import numba

from cbow_gpu.cli.app import main
from cbow_gpu.engines import selection
from cbow_gpu.engines.cpu import CpuEngine
from cbow_gpu.kernels.cpu.step import prepare_block, train_group
from cbow_gpu.parallel.replicas import advance_clock


@numba.njit
def train_round(kernel, replica, blocks, block, group, group_count):
    """Train `replica.groups_per_round` groups of `blocks` with `kernel`, starting at the index `group` in `block`.

    `group_count` is the number of groups in that block. Return the loss, the example count and the next (block, group,
    group_count) cursor, which is None once `blocks` is exhausted.
    """
    loss, example_count = 0.0, 0
    for _ in range(replica.groups_per_round):
        while group == group_count:
            if block + 1 == len(blocks.ids):
                return loss, example_count, None
            block, group, group_count = block + 1, 0, prepare_block(kernel, blocks, block + 1)
        group_loss, size = train_group(kernel, group, group_count, blocks.rates[block])
        advance_clock(kernel.matrix, replica, blocks.rates[block])
        loss, example_count, group = loss + group_loss, example_count + size, group + 1
    return loss, example_count, (block, group, group_count)


class RoundRobinEngine(CpuEngine):
    """A `CpuEngine` that runs its workers round-robin on one thread, for one round at a time."""

    def train_blocks(self, epoch, blocks):
        all_blocks, queue, loss, example_count = self.schedule.read_blocks(epoch, blocks), deque(), 0.0, 0
        for thread, worker in enumerate(self.workers):
            worker_blocks = {
                name: getattr(all_blocks, name)[thread :: self.thread_count].copy()
                for name in ("ids", "starts", "rates")
            }
            worker.merge_rows(0)
            queue.append((worker, all_blocks._replace(**worker_blocks), (-1, 0, 0)))
        while queue:
            worker, worker_blocks, cursor = queue.popleft()
            round_loss, round_example_count, cursor = train_round(worker.kernel, worker.replica, worker_blocks, *cursor)
            loss, example_count = loss + round_loss, example_count + round_example_count
            if cursor:
                queue.append((worker, worker_blocks, cursor))
            else:
                worker.merge_rows(self.schedule.compute_lr(epoch, blocks.stop))
        return loss, example_count


if __name__ == "__main__":
    selection.CpuEngine = RoundRobinEngine
    main()

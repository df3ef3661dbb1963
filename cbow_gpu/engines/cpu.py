"""The fused engine on the CPU: threads that each run the kernel on separate blocks.

Asynchronous threads copy only the most updated rows, merge them periodically, and share the others without locks.
Threads in lockstep copy every row and merge in a fixed order between rounds, so that no result depends on timing.
"""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from cbow_gpu.engines import base, limits
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.kernels.cpu import simd, step, trimming
from cbow_gpu.kernels.cpu.rows import ROW_MAPPING_DTYPE, SHARED, Section, WeightMatrix
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.windows import GROUP_SIZE, Blocks
from cbow_gpu.parallel.damping import (
    compute_merge_periods,
    count_due_rows,
    estimate_contraction_rate,
    round_to_power_of_two,
)
from cbow_gpu.parallel.replicas import Replica, merge_rows, train_blocks

UNBOUNDED_ROUND = 2**62  # groups per round, for a kernel whose caller decides when to merge


class Worker:
    """One thread's kernel and private rows."""

    def __init__(self, engine: "CpuEngine", sections: dict[str, Section], replica: Replica) -> None:
        width, schedule, row_count = simd.compute_width(engine.network.settings.dim), engine.schedule, len(replica.rows)
        self.matrix = WeightMatrix(engine.shared, simd.allocate_rows(width, row_count), width)
        self.kernel = step.create_kernel(
            engine.network, self.matrix, sections, schedule.block_size, schedule.block_width
        )
        self.replica = replica._replace(
            base=simd.allocate_rows(width, row_count), clock=simd.allocate_aligned(1, np.int64)
        )

    def train_blocks(self, blocks: Blocks) -> tuple[float, int]:
        return train_blocks(self.kernel, self.replica, blocks)

    def merge_rows(self, lr: float, start: int = 0, stop: int | None = None) -> None:
        """Merge the private rows `start`..`stop` - 1, by default all, with damping for the learning rate `lr`.

        An unchanged row is only refreshed from the shared row.
        """
        if len(self.replica.rows):
            merge_rows(
                self.matrix, self.replica, np.float32(lr), start, len(self.replica.rows) if stop is None else stop
            )


class CpuEngine(base.Engine):
    """The fused engine with asynchronous threads. A single thread has no private rows."""

    name = "fused"

    def __init__(self, network: Network, schedule: Schedule, weights: Weights, threads: int) -> None:
        self.shared, self.rows = _concatenate_tables(network, weights)
        views = {name: self.shared[self.rows[name], : table.width] for name, table in network.tables.items()}
        super().__init__(network, schedule, views)
        self.thread_count = max(1, min(threads, len(schedule.ids) // limits.TOKENS_PER_THREAD))
        self.description = f"fused engine, {self.thread_count} thread{'s' * (self.thread_count > 1)}"
        self._divide_work()
        row_mappings, replica = self._choose_private_rows()
        sections = {
            name: Section(rows.start, trimming.trim_constant_tail(row_mappings[rows]))
            for name, rows in self.rows.items()
        }
        self.workers = [Worker(self, sections, replica) for _ in range(self.thread_count)]
        self._pool = ThreadPoolExecutor(self.thread_count)
        self._map_threads(lambda thread: self.workers[thread].merge_rows(0))  # initialises the private rows
        # Compile now, so that the training time excludes compilation.
        self.workers[0].train_blocks(schedule.read_blocks(0, range(0)))

    def train_blocks(self, epoch: int, blocks: range) -> tuple[float, int]:
        tasks = iter(list(_split_into_tasks(blocks, self.thread_count)))
        return _sum_results(
            self._map_threads(lambda thread: self._run_tasks(self.workers[thread], epoch, blocks, tasks))
        )

    def finalize_weights(self) -> Weights:
        return {
            name: base.remove_padding(self.shared[self.rows[name]], table.width)
            for name, table in self.network.tables.items()
        }

    def _run_tasks(self, worker: Worker, epoch: int, blocks: range, tasks: Iterator[range]) -> tuple[float, int]:
        worker.merge_rows(0)
        results = [worker.train_blocks(self.schedule.read_blocks(epoch, task)) for task in tasks]
        worker.merge_rows(self.schedule.compute_lr(epoch, blocks.stop))
        return _sum_results(results)

    def _map_threads(self, function: Callable[[int], Any]) -> list[Any]:
        """Call `function` with each thread's index, in parallel. An exception in any thread is raised here."""
        futures = [self._pool.submit(function, thread) for thread in range(1, self.thread_count)]
        return [function(0), *(future.result() for future in futures)]

    def _divide_work(self) -> None:
        schedule, threads = self.schedule, self.thread_count
        work_limit = limits.TASK_WORK / (schedule.work_per_token * schedule.block_size)
        epoch_limit = schedule.block_count / (limits.MIN_UNITS * threads)
        self.blocks_per_unit = max(1, int(min(work_limit, epoch_limit, limits.MAX_TASK_UNIT)))
        # Two units per thread balance the load.
        self.blocks_per_round = self.blocks_per_unit * threads * min(threads, 2)
        units = min(limits.STEP_UNITS * threads, max(limits.MAX_STEP_UNITS, limits.MIN_STEP_UNITS * threads))
        self.blocks_per_step = self.blocks_per_unit * units

    def _choose_private_rows(self) -> tuple[np.ndarray, Replica]:
        """Return each row's `ROW_MAPPING_DTYPE` record, and a `Replica` whose buffers the workers allocate."""
        tables = self.network.tables.values()
        lr_scale = np.concatenate([table.lr_scale for table in tables])
        frequency = np.concatenate([table.update_frequency for table in tables]) * (lr_scale > 0)
        rows = np.flatnonzero(self._is_private(frequency))
        update_rates = frequency[rows] * lr_scale[rows]  # a row with a low lr_scale can merge less often

        updates_per_merge = max(limits.PENDING_UPDATES / self.thread_count, limits.MIN_OWN_UPDATES)
        merge_interval = min(updates_per_merge / update_rates.max(initial=1e-9), self._max_merge_interval)
        examples_per_round, groups_per_round = self._choose_round_length(merge_interval)
        updates_per_merge = np.clip(
            frequency[rows] * self._max_merge_interval, limits.MIN_OWN_UPDATES, updates_per_merge
        )
        periods = compute_merge_periods(update_rates * examples_per_round, updates_per_merge)
        order = np.argsort(periods, kind="stable")
        rows, periods = rows[order], periods[order]

        row_mappings = np.empty(len(frequency), ROW_MAPPING_DTYPE)
        row_mappings["lr_scale"], row_mappings["private_row"] = lr_scale, SHARED
        row_mappings["private_row"][rows] = np.arange(len(rows))
        contraction_rates = np.concatenate([estimate_contraction_rate(self.network, table) for table in tables])[rows]
        contractions = (contraction_rates * periods * examples_per_round).astype(np.float32)
        return row_mappings, Replica(rows, periods, contractions, np.empty(0), groups_per_round, np.empty(0))

    def _is_private(self, frequency: np.ndarray) -> np.ndarray:
        min_frequency = max(
            limits.PRIVATE_FREQUENCY * self.thread_count, limits.MIN_OWN_UPDATES / self._max_merge_interval
        )
        return (frequency > min_frequency) & (self.thread_count > 1)

    @property
    def _max_merge_interval(self) -> float:
        """The maximum number of examples that a thread should train between two merges of a row."""
        schedule = self.schedule
        examples = len(schedule.ids) * schedule.examples_per_token * schedule.settings.epochs
        return max(examples / (self.thread_count * limits.MIN_MERGES), 1)

    def _choose_round_length(self, requested_examples: float) -> tuple[float, int]:
        """Return a thread's examples per round, near `requested_examples`, and the kernel's groups per round."""
        groups = round_to_power_of_two(requested_examples / GROUP_SIZE)
        return groups * GROUP_SIZE, int(groups)


class LockstepEngine(CpuEngine):
    def __init__(self, network: Network, schedule: Schedule, weights: Weights, threads: int) -> None:
        super().__init__(network, schedule, weights, threads)
        self.description += ", deterministic"

    def reload_weights(self) -> None:
        self._merge_due_rows(0, np.inf)

    def train_blocks(self, epoch: int, blocks: range) -> tuple[float, int]:
        results, size = [], self.blocks_per_unit * self.thread_count
        for round_number, start in enumerate(range(0, len(blocks), size), 1):
            results += self._train_round(epoch, blocks[start : start + size])
            is_last = start + size >= len(blocks)
            self._merge_due_rows(
                self.schedule.compute_lr(epoch, blocks[start]), np.inf if is_last else round_number & -round_number
            )
        return _sum_results(results)

    def _train_round(self, epoch: int, blocks: range) -> list[tuple[float, int]]:
        tasks = _split_evenly(blocks, self.thread_count)
        return self._map_threads(
            lambda thread: self.workers[thread].train_blocks(self.schedule.read_blocks(epoch, tasks[thread]))
        )

    def _merge_due_rows(self, lr: float, max_period: float) -> None:
        """Merge the rows whose period is at most `max_period`, with damping for the learning rate `lr`.

        Each thread merges one row range for every worker.
        """
        due_count = count_due_rows(self.workers[0].replica.periods, max_period)
        row_ranges = _split_evenly(range(due_count), self.thread_count)
        # A worker reads later workers' updates at its next merge. After a step all must be equal, as after resuming.
        merge_order = self.workers + self.workers[:-1] if max_period == np.inf else self.workers

        def merge_row_range(thread: int) -> None:
            for worker in merge_order:
                worker.merge_rows(lr, row_ranges[thread].start, row_ranges[thread].stop)

        self._map_threads(merge_row_range)

    def _divide_work(self) -> None:
        super()._divide_work()
        self.blocks_per_unit = max(1, min(self.blocks_per_unit, limits.MAX_LOCKSTEP_THREADS // self.thread_count))
        min_blocks = limits.LOCKSTEP_TOKENS_PER_ROW * len(self.shared) // self.schedule.block_size
        self.blocks_per_step = max(self.blocks_per_step, min_blocks)

    def _is_private(self, frequency: np.ndarray) -> np.ndarray:
        return frequency > 0

    def _choose_round_length(self, requested_examples: float) -> tuple[float, int]:
        return self.blocks_per_unit * self.schedule.block_size * self.schedule.examples_per_token, UNBOUNDED_ROUND


def _concatenate_tables(network: Network, weights: Weights) -> tuple[np.ndarray, dict[str, slice]]:
    """Return the tables of `weights` concatenated in the order of `network.tables`, and each table's row slice."""
    ends = list(itertools.accumulate((len(weights[name]) for name in network.tables), initial=0))
    matrix = simd.allocate_rows(simd.compute_width(network.settings.dim), ends[-1])
    rows = {name: slice(*span) for name, span in zip(network.tables, itertools.pairwise(ends), strict=True)}
    for name in rows:
        if weights[name].any():  # zero pages are not committed until they are written
            matrix[rows[name], : weights[name].shape[1]] = weights[name]
    return matrix, rows


def _sum_results(results: list[tuple[float, int]]) -> tuple[float, int]:
    return sum(loss for loss, _ in results), sum(count for _, count in results)


def _split_evenly(items: range, count: int) -> list[range]:
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


def _split_into_tasks(blocks: range, thread_count: int) -> Iterator[range]:
    """Split `blocks` into tasks of decreasing size for `thread_count` threads, and yield them.

    Large tasks amortise the GIL, and small ones balance the load.
    """
    while blocks:
        size = min(limits.MAX_TASK_SIZE, -(-len(blocks) // (2 * thread_count - 1)))
        yield blocks[:size]
        blocks = blocks[size:]

"""An MPI rank's replica of a table, and the merging of the ranks' replicas.

A row is merged every 1, 2, 4, ... rounds, depending on its expected update frequency. So the traffic is proportional
to the number of updates, not to the vocabulary size.
"""

import math
from collections.abc import Callable

import numpy as np

from cbow_gpu.parallel.cluster import Cluster
from cbow_gpu.parallel.damping import compute_damping, count_due_rows
from cbow_gpu.runtime.backend import Array, Backend


class RankTable:
    def __init__(self, backend: Backend, table: Array, periods: np.ndarray, contractions: np.ndarray) -> None:
        """Wrap `table`, an array on the device of `backend`.

        `periods` has each row's merge period, and `contractions` its contraction per round, which is
        `estimate_contraction_rate` times a rank's examples per round.
        """
        self.backend, self.table = backend, table
        self.base = table.copy()  # the values of all ranks after the last merge
        order = np.argsort(periods, kind="stable")
        self.periods, self.contractions = periods[order], contractions[order, None]
        self.order = None if (np.diff(order) > 0).all() else backend.to_device(order)  # slices are faster

    @property
    def bytes_per_round(self) -> float:
        return 4 * self.table.shape[1] * (1 / self.periods).sum()

    def compute_delta(self, chunk: slice) -> np.ndarray:
        """Return this rank's delta since the last merge, on the host. `chunk` slices the rows sorted by period."""
        rows = self._select_rows(chunk)
        return self.backend.to_host(self.table[rows] - self.base[rows])

    def apply_delta(
        self, chunk: slice, total: np.ndarray, lr: float, worker_count: float, local_delta: np.ndarray | None = None
    ) -> None:
        """Apply `total`, the sum of all ranks' deltas, to the rows `chunk`, damped for `lr` and `worker_count`.

        If this rank has trained since it computed its delta, `local_delta` is its contribution to `total`.
        """
        rows, to_device = self._select_rows(chunk), self.backend.to_device
        total *= compute_damping(lr * self.contractions[chunk], worker_count)
        self.base[rows] += to_device(total)
        if local_delta is None:
            self.table[rows] = self.base[rows]
        else:
            self.table[rows] += to_device(np.subtract(total, local_delta, out=total))

    def _select_rows(self, chunk: slice) -> Array:
        return chunk if self.order is None else self.order[chunk]


class Merger:
    """The allreduce of the ranks' tables. For the most frequently updated rows, it overlaps the next round."""

    def __init__(self, cluster: Cluster, tables: list[RankTable], worker_count: float, max_chunk_floats: int) -> None:
        """Prepare to merge `tables` over `cluster`, in chunks of at most `max_chunk_floats` floats.

        `worker_count` is the effective number of ranks, for which the summed deltas are damped.
        """
        self.cluster, self.tables, self.worker_count, self.max_chunk_floats = (
            cluster,
            tables,
            worker_count,
            max_chunk_floats,
        )
        self._finish_pending_merge: Callable[[], None] | None = None

    def merge_due_rows(self, max_period: float, lr: float, overlap: bool) -> None:
        """Merge the rows whose period is at most `max_period`, with damping for the learning rate `lr`.

        If `overlap` is true, each table's first chunk is merged asynchronously, and the next call completes it.
        """
        if self._finish_pending_merge:
            self._finish_pending_merge()
            self._finish_pending_merge = None
        overlapped = []
        for table in self.tables:
            due_count, chunk_size = (
                count_due_rows(table.periods, max_period),
                math.ceil(self.max_chunk_floats / table.table.shape[1]),
            )
            chunks = [slice(start, min(start + chunk_size, due_count)) for start in range(0, due_count, chunk_size)]
            if overlap and chunks:
                overlapped.append((table, chunks.pop(0)))
            for chunk in chunks:
                self.cluster.allreduce(total := table.compute_delta(chunk))
                table.apply_delta(chunk, total, lr, self.worker_count)
        if overlapped:
            self._finish_pending_merge = self._start_merge(overlapped, lr)

    def _start_merge(self, chunks: list[tuple[RankTable, slice]], lr: float) -> Callable[[], None]:
        local_deltas = [table.compute_delta(chunk) for table, chunk in chunks]
        totals = np.concatenate([delta.ravel() for delta in local_deltas])
        wait_for_totals = self.cluster.start_allreduce(totals)

        def finish_merge() -> None:
            wait_for_totals()
            chunk_totals = np.split(totals, np.cumsum([delta.size for delta in local_deltas[:-1]]))
            for (table, chunk), local_delta, total in zip(chunks, local_deltas, chunk_totals, strict=True):
                # The other ranks' deltas are now two rounds stale, which is equivalent to twice as many ranks.
                table.apply_delta(chunk, total.reshape(local_delta.shape), lr, 2 * self.worker_count - 1, local_delta)

        return finish_merge

"""The MPI engine. Each rank trains on its own shard of the corpus, and the ranks merge their updates between rounds."""

import logging
import math
from collections.abc import Iterable

import numpy as np

from cbow_gpu.engines import base, limits
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.optimizers import ACCUMULATOR_SUFFIX
from cbow_gpu.parallel import damping, ranks
from cbow_gpu.parallel.cluster import Cluster

log = logging.getLogger(__name__)

MIN_SHARD_BALANCE = 0.6  # the mean shard size over the maximum, below which the imbalance is logged


class RanksEngine(base.Engine):
    """An engine whose `block_count` is that of the largest shard. A smaller shard has fewer blocks per round."""

    def __init__(self, engine: base.Engine, cluster: Cluster, deterministic: bool) -> None:
        super().__init__(engine.network, engine.schedule, engine.weights)
        self.engine, self.cluster, self.name, self._deterministic = engine, cluster, engine.name, deterministic
        self.block_count = max(cluster.allgather(engine.block_count))
        self._divide_work()

        shard_sizes = cluster.allgather(len(self.schedule.ids) * self.schedule.examples_per_token)
        self._worker_count = float(sum(shard_sizes) / max(shard_sizes))
        if self._worker_count < MIN_SHARD_BALANCE * cluster.size:
            log.info(
                "The ranks' shards are unbalanced. A compressed or UTF-16 file cannot be split: "
                "decompress it, or convert it to UTF-8."
            )
        example_count = max(shard_sizes) * min(self.blocks_per_round / self.block_count, 1)
        tables = [self._create_rank_table(name, example_count) for name in sorted(self.weights)]
        max_chunk_floats = min(cluster.allgather(limits.MERGE_FLOATS[self.network.backend.device]))
        self._merger = ranks.Merger(cluster, tables, self._worker_count, max_chunk_floats)

        megabytes = sum(table.bytes_per_round for table in tables) / 1e6
        self.description = f"{engine.description}, in each of {cluster.size} ranks; {megabytes:.2f} MB per merge"
        self._round_count, self._lr = 0, 0.0  # rounds since all rows were merged, and the last round's learning rate

    def train_blocks(self, epoch: int, blocks: range) -> tuple[float, int]:
        totals, self.engine.on_batch = np.zeros(2), self.on_batch
        for start in blocks[:: self.blocks_per_round]:
            stop = min(start + self.blocks_per_round, blocks.stop)
            if local_blocks := range(*(index * self.engine.block_count // self.block_count for index in (start, stop))):
                totals += self.engine.train_blocks(epoch, local_blocks)
            self._round_count += 1
            self._lr = float(self.schedule.compute_lr(epoch + start / self.block_count, 0))
            period_scale = 2 ** int(math.log2(self.schedule.settings.lr / self._lr))  # a lower lr merges less often
            period = self._round_count & -self._round_count  # the highest power of two that divides it
            self._merge_due_rows(max(period / period_scale, 1), overlap=stop < blocks.stop)
        if self._deterministic:  # a checkpoint syncs, so its timing would otherwise change the result
            self.sync_weights()
        self.cluster.allreduce(totals)
        return float(totals[0]), int(totals[1])

    def sync_weights(self) -> None:
        self._merge_due_rows(math.inf, overlap=False)
        self._round_count = 0

    def finalize_weights(self) -> Weights:
        self.sync_weights()
        return self.engine.finalize_weights()

    def get_host_weights(self, names: Iterable[str]) -> Weights:
        return self.engine.get_host_weights(names)

    def _divide_work(self) -> None:
        engine, allgather = self.engine, self.cluster.allgather
        max_blocks = math.ceil(
            self.block_count * self.schedule.settings.epochs / (limits.MIN_RANK_ROUNDS * self.cluster.size)
        )
        self.blocks_per_round = max(allgather(min(engine.blocks_per_round, max(max_blocks, engine.thread_count))))
        rounds = math.ceil(max(allgather(engine.blocks_per_step)) / self.blocks_per_round)
        self.blocks_per_step = rounds * self.blocks_per_round

    def _create_rank_table(self, name: str, example_count: float) -> ranks.RankTable:
        """Return the replica of the table `name`, for rounds of `example_count` examples per rank."""
        network, table = self.network, self.network.tables[name.removesuffix(ACCUMULATOR_SUFFIX)]
        updates = table.update_frequency * (table.lr_scale > 0) * example_count * self._worker_count
        periods = damping.compute_merge_periods(
            updates, max(limits.PENDING_UPDATES, limits.PENDING_RANK_UPDATES / self.cluster.size)
        )
        scale = np.float32(0 if name.endswith(ACCUMULATOR_SUFFIX) else example_count)  # accumulators are undamped
        return ranks.RankTable(
            network.backend, self.weights[name], periods, damping.estimate_contraction_rate(network, table) * scale
        )

    def _merge_due_rows(self, period: float, overlap: bool) -> None:
        self._merger.merge_due_rows(period, self._lr, overlap)
        self.engine.reload_weights()

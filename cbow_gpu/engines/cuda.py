"""The fused engine on a GPU: hundreds of warps, each training a separate segment of a launch's blocks."""

import math
from collections.abc import Iterable

import numpy as np

from cbow_gpu.engines import base, limits
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.kernels.cuda import step as cuda
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network
from cbow_gpu.parallel.damping import DampedRates, compute_damping
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.settings.schema import Settings


def precompile_kernels(backend: Backend, settings: Settings) -> None:
    """Compile on `backend` the kernels that an engine with `settings` launches, including CuPy's for damping."""
    cuda.compile_kernels(backend, settings)
    ones = backend.to_device(np.ones(2, np.float32))
    backend.to_host(ones * compute_damping(1.0 * ones, 2))


class CudaEngine(base.Engine):
    name = "fused"

    def __init__(
        self, network: Network, schedule: Schedule, weights: Weights, warps: int, source: str | None = None
    ) -> None:
        """Upload `weights`, and compile the kernels that train `network` on `schedule` with `warps` warps.

        `source` replaces `step.cu`, for benchmarks.
        """
        backend = network.backend
        self._tables = {name: _upload_padded(backend, weights[name]) for name in network.tables}
        views = {name: table[:, : network.tables[name].width] for name, table in self._tables.items()}
        super().__init__(network, schedule, views)
        self.description = f"fused engine, {warps:,} warps"
        self.kernel = cuda.CudaKernel(network, self._tables, warps, source)
        self.rates = DampedRates(network, warps, groups_per_flush={"positions": cuda.FLUSH_GROUPS})
        self._corpus = self._upload_corpus()
        self.blocks_per_step = self._choose_blocks_per_launch()
        self.blocks_per_round = math.ceil(self.blocks_per_step / limits.GPU_ROUNDS_PER_STEP)
        self.rates.get_lr_scales(network.settings.lr)  # warm-up, so that the training time excludes compilation

    def train_blocks(self, epoch: int, blocks: range) -> tuple[float, int]:
        backend, schedule = self.network.backend, self.schedule
        if self._corpus is None:
            on_device = schedule.read_blocks(epoch, blocks).to_device(backend)
            offsets = schedule.block_width * np.arange(len(blocks))
        else:
            located = schedule.locate_blocks(epoch, blocks)
            on_device, offsets = located.to_device(backend)._replace(ids=self._corpus), located.starts + schedule.margin
        lr_scales = self.rates.get_lr_scales(schedule.compute_lr(epoch, blocks.start))
        examples = self.kernel.generate_examples(on_device, backend.to_device(offsets), schedule.block_width)
        loss, example_count = backend.to_host(self.kernel.train_sgd(examples, lr_scales)).sum(axis=0)
        return float(loss), int(example_count)

    def get_host_weights(self, names: Iterable[str]) -> Weights:
        """Download the tables in `names`, and remove their padding on the host.

        To download an unpadded view, CuPy would first copy it on the GPU, which may run out of memory.
        """
        return {
            name: base.remove_padding(self.network.backend.to_host(self._tables[name]), self.network.tables[name].width)
            for name in names
        }

    def _upload_corpus(self) -> Array | None:
        """Return all ids on the device, with a margin at each end, or None if they are too large and are streamed."""
        backend, schedule = self.network.backend, self.schedule
        length = schedule.block_count * schedule.block_size + 2 * schedule.margin
        if 4 * length > limits.MAX_CORPUS_MEMORY_FRACTION * backend.get_free_memory():
            return None
        corpus = backend.xp.empty(length, np.int32)
        for start in range(0, length, limits.LAUNCH_TOKENS):
            chunk = corpus[start : start + limits.LAUNCH_TOKENS]
            chunk.set(schedule.ids.read_slices(np.array([start - schedule.margin]), len(chunk))[0])
        return corpus

    def _choose_blocks_per_launch(self) -> int:
        schedule, free_bytes = self.schedule, self.network.backend.get_free_memory()
        capacity = free_bytes * limits.LAUNCH_MEMORY_FRACTION / limits.LAUNCH_BYTES_PER_TOKEN
        tokens = min(limits.LAUNCH_TOKENS, limits.LAUNCH_WORK / schedule.work_per_token, capacity)
        max_blocks = max(
            1, min(tokens / schedule.block_width, schedule.block_count * schedule.settings.epochs / limits.MIN_LAUNCHES)
        )
        block_count = max(schedule.block_count, 1)  # an MPI rank's shard may be empty
        return math.ceil(block_count / math.ceil(block_count / max_blocks))  # equal sizes, so no short last launch


def _upload_padded(backend: Backend, table: np.ndarray) -> Array:
    """Return a copy of `table` on the device of `backend`, with each row zero-padded to whole sectors."""
    width = table.shape[1]
    return backend.to_device(np.pad(table, ((0, 0), (0, cuda.pad_width(width) - width))))

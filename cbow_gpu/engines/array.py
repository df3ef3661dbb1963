"""The array engine, which runs `nn` on one batch at a time. It is the reference for every model, on both devices."""

import math
from contextlib import nullcontext

import numpy as np

from cbow_gpu.engines import base, limits
from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.optimizers import OPTIMIZERS
from cbow_gpu.nn.softmax import Softmax
from cbow_gpu.nn.windows import Batch, Examples, compute_group_size
from cbow_gpu.parallel.damping import DampedRates
from cbow_gpu.runtime.backend import Array
from cbow_gpu.runtime.blas import limit_blas_threads


class ArrayEngine(base.Engine):
    name = "array"

    def __init__(self, network: Network, schedule: Schedule, weights: Weights, batch_size: int) -> None:
        settings, backend = network.settings, network.backend
        super().__init__(network, schedule, {name: backend.to_device(table) for name, table in weights.items()})
        self.batch_size, self.group_size = batch_size, compute_group_size(settings)
        self.description = f"array engine, batches of {batch_size:,}"
        self.optimizer = OPTIMIZERS[settings.optimizer](backend)

        # A logistic batch is the sum of its groups, as if each had its own worker. Adagrad's steps are bounded.
        is_summed = network.head.sums_gradients and settings.optimizer == "sgd"
        self.rates = DampedRates(network, worker_count=batch_size // self.group_size if is_summed else 1)

        batch_count = max(
            1, min(int(limits.STEP_WORK / (schedule.work_per_token * batch_size)), limits.MAX_STEP_BATCHES)
        )
        self.blocks_per_step = math.ceil(batch_count * batch_size / (schedule.block_size * schedule.examples_per_token))
        self.blocks_per_round = math.ceil(self.blocks_per_step / limits.ARRAY_ROUNDS_PER_STEP)

        trains_only_outputs = not (settings.train_embeddings or settings.context == "positional")
        has_uniform_lr = bool((network.tables["outputs"].lr_scale == 1).all())
        is_plain_softmax = (settings.head, settings.optimizer, batch_size) == ("softmax", "sgd", 1)
        self._is_sequential = is_plain_softmax and trains_only_outputs and has_uniform_lr

    def train_blocks(self, epoch: int, blocks: range) -> tuple[float, int]:
        size = limits.SEQUENTIAL_BATCH_SIZE if self._is_sequential and not self.on_batch else self.batch_size
        with limit_blas_threads(1) if self.schedule.work_per_token * size < limits.BLAS_THREADS_WORK else nullcontext():
            return self._train_batches(epoch, blocks, size)

    def _train_batches(self, epoch: int, blocks: range, batch_size: int) -> tuple[float, int]:
        backend, windows = self.network.backend, self.network.windows
        examples = windows.generate_examples(self.schedule.read_blocks(epoch, blocks).to_device(backend))
        if not len(examples.centres):
            return 0.0, 0
        batch_indices = self._assign_batches(examples, batch_size)
        order = np.argsort(batch_indices, kind="stable")
        all_batches = windows.build_batch(examples, backend.to_device(order))
        rates = backend.to_host(examples.rates)[order]
        lr_scales = self.rates.get_lr_scales(self.schedule.compute_lr(epoch, blocks.start))
        loss, start = 0.0, 0
        for stop in np.cumsum(np.bincount(batch_indices)).tolist():
            batch = Batch(*(array[start:stop] for array in all_batches))
            batch_loss = self._train_batch(batch, float(rates[start]), lr_scales)
            if self.on_batch:
                self.on_batch(float(batch_loss) / (stop - start))
            loss, start = loss + batch_loss, stop
        return float(loss), len(order)

    def _assign_batches(self, examples: Examples, batch_size: int) -> np.ndarray:
        """Return the batch index of each of `examples`, for batches of at most `batch_size`."""
        if not self.network.head.sums_gradients or batch_size == 1:
            return np.arange(len(examples.centres)) // batch_size
        # A batch takes groups at a stride, as a GPU's warps do, because adjacent groups share too many rows.
        counters = self.network.backend.to_host(examples.counters)
        group = np.append(0, np.cumsum(counters[1:] != counters[:-1]))
        return group % math.ceil((group[-1] + 1) / (batch_size // self.group_size))

    def _train_batch(self, batch: Batch, lr: float, lr_scales: dict[str, Array]) -> Array:
        network, weights = self.network, self.weights
        if self._is_sequential and isinstance(network.head, Softmax):
            hidden = network.compute_hidden(weights, batch)
            loss, *gradients = network.head.score_sequentially(weights, hidden, batch.targets, lr)
        else:
            loss, gradients = network.compute_gradients(weights, batch)
        for gradient in gradients:
            self.optimizer.apply_gradient(weights, gradient, lr, lr_scales[gradient.table])
        return loss

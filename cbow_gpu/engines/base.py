"""The interface between the training loop and an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import numpy as np

from cbow_gpu.engines.schedule import Schedule
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network

ROW_MOVE_BATCH_SIZE = 1024


class Engine(ABC):
    """The base class of engines. `weights` holds the current tables on the device; host tables may be mutated."""

    name: str
    description: str
    blocks_per_step: int  # a fraction of a second of work, after which the loop may report, save or stop
    blocks_per_round: int  # enough work to reach full throughput, after which MPI ranks may merge
    thread_count = 1
    on_batch: Callable[[float], None] | None = None  # the array engine calls it with each batch's mean loss

    def __init__(self, network: Network, schedule: Schedule, weights: Weights) -> None:
        self.network, self.schedule, self.weights = network, schedule, weights
        self.block_count = schedule.block_count  # in an epoch

    @abstractmethod
    def train_blocks(self, epoch: int, blocks: range) -> tuple[float, int]:
        """Train on the range `blocks` of `epoch`. Return the summed loss and the number of examples."""

    def reload_weights(self) -> None:  # noqa: B027 (most engines keep no copies)
        """Refresh any private copies of rows after `weights` was modified externally."""

    def sync_weights(self) -> None:  # noqa: B027
        """Merge the pending updates of all other ranks into `weights`."""

    def finalize_weights(self) -> Weights:
        """Return the model's tables on the host, without the optimiser state. The engine cannot train afterwards."""
        return self.get_host_weights(self.network.tables)

    def get_host_weights(self, names: Iterable[str]) -> Weights:
        return {name: self.network.backend.to_host(self.weights[name]) for name in names}


def remove_padding(padded: np.ndarray, width: int) -> np.ndarray:
    """Return the first `width` columns of `padded`, compacted in place, since a copy would double the peak memory."""
    contiguous = padded.reshape(-1)[: len(padded) * width].reshape(-1, width)
    for start in range(0, len(padded), ROW_MOVE_BATCH_SIZE):
        rows = slice(start, start + ROW_MOVE_BATCH_SIZE)
        contiguous[rows] = padded[rows, :width]  # NumPy detects the overlap, and copies the source rows first
    return contiguous

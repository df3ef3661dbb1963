"""The interface of a head, which computes a loss and its gradients from hidden vectors and their targets."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from cbow_gpu.nn.gradient import HeadResult, Weights
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.settings.schema import Settings


class Head(ABC):
    """The output layer and its loss. A target is an index below T = len(target_counts), not necessarily a word id."""

    # Whether a batch's gradient is the sum of its examples', as if each had its own worker. The examples may then
    # be trained in any order, in groups. Otherwise it is their mean, and they are trained in the corpus's order.
    sums_gradients: ClassVar[bool] = False
    has_fused_kernel: ClassVar[bool] = False
    has_biases: ClassVar[bool] = False  # in the table `biases`
    has_target_rows: ClassVar[bool] = True  # whether row t of `outputs` corresponds to target t

    row_count: int  # in `outputs`
    score_count: int  # the maximum number of scores per example

    def __init__(self, backend: Backend, settings: Settings, target_counts: np.ndarray) -> None:
        self.backend, self.xp = backend, backend.xp
        self.row_count, self.score_count = len(target_counts), 1 + settings.negatives

    @staticmethod
    def estimate_rows_per_example(settings: Settings, target_count: int) -> int:
        """Estimate how many rows of `outputs` an example updates, from only `settings` and `target_count`.

        It is static because the estimate is needed before the corpus is read.
        """
        return 1 + settings.negatives

    @abstractmethod
    def initialize_weights(self, generator: np.random.Generator, hidden_size: int) -> Weights:
        """Return the head's initial tables on the host, drawn from `generator`, for hidden vectors of `hidden_size`."""

    @abstractmethod
    def score_batch(self, weights: Weights, hidden: Array, targets: Array, counters: Array) -> HeadResult:
        """Run the forward and backward pass with `weights` on `hidden` (B, H) and `targets` (B,).

        `counters` (B,) seed the RNG.
        """

    @abstractmethod
    def compute_logits(self, weights: Weights, hidden: Array) -> Array:
        """Return ln p(target | `hidden`) under `weights`, of shape (B, T), up to an additive constant per row."""

    @abstractmethod
    def compute_update_frequency(self, target_frequency: np.ndarray) -> np.ndarray:
        """Return the expected updates per example of each row of `outputs`, given `target_frequency` (T,)."""

    @abstractmethod
    def count_floats(self, hidden_size: int) -> int:
        """Estimate the number of floats that `score_batch` gathers or computes per example, for `hidden_size`."""

    @abstractmethod
    def estimate_initial_loss(self, hidden_size: int) -> float:
        """Estimate the maximum loss of an example before training, for hidden vectors of `hidden_size`."""

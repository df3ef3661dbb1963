"""The damping rule, which scales down stale updates so that their sum does not overshoot.

Each update contracts a row's distance from its optimum by some fraction. Workers that do not observe each other's
updates all correct the same error, so the sum of their updates to a frequent row exceeds that distance.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cbow_gpu.nn import parameters, windows
from cbow_gpu.nn.network import Network
from cbow_gpu.runtime.backend import Array

# A row's contraction per update and unit of learning rate: in text, and in a corpus of only a few distinct ids.
# Fitted on Wikipedia, GCIDE and baskets of 50 items: at a third of these, runs lose quality or diverge.
MIN_CURVATURE, MAX_CURVATURE = 0.1, 2.5
MAX_LOG2_PERIOD = 30  # no run has 2 ** 30 rounds
FREQUENT_WORD_THRESHOLD = 1 / 300  # relative frequency above which words' updates correct the same error


def estimate_contraction_rate(network: Network, table: parameters.ParameterSpec) -> np.ndarray:
    """Return the expected contraction (rows,) of each row of `table`, per example and unit of learning rate.

    The curvature is estimated from the token frequencies of `network`.
    """
    frequency = network.token_frequency
    frequent_fraction = float(frequency @ -np.expm1(-frequency / FREQUENT_WORD_THRESHOLD))
    curvature = MIN_CURVATURE + (MAX_CURVATURE - MIN_CURVATURE) * frequent_fraction**2
    return (curvature * table.gradient_scale * table.lr_scale * table.update_frequency).astype(np.float32)


def compute_damping(contraction: Array, worker_count: Any) -> Array:
    """Return the factor for each of `worker_count` workers' updates of a row, such that their sum does not overshoot.

    `contraction` is lr * the contraction rate * the examples that a worker trains between synchronisations, in which
    the row covers 1 - exp(-contraction) of its distance from the optimum. So the updates of rare rows are summed, and
    those of the most frequent rows averaged.
    """
    return 1 / np.maximum(-worker_count * np.expm1(-contraction), 1)


class DampedRates:
    """Per-row learning rate factors on the device, damped for `worker_count` concurrently trained groups."""

    def __init__(self, network: Network, worker_count: int, groups_per_flush: Mapping[str, int] = {}) -> None:
        """Upload the learning rate factors and contraction rates of `network`, for `worker_count` workers.

        `groups_per_flush` maps each table whose updates a worker buffers to the number of groups between flushes.
        """
        to_device, self._worker_count = network.backend.to_device, worker_count
        group_size = windows.compute_group_size(network.settings)
        self._lr_scales = {name: to_device(table.lr_scale) for name, table in network.tables.items()}
        self._contraction_rates = {
            name: to_device(group_size * groups_per_flush.get(name, 1) * estimate_contraction_rate(network, table))
            for name, table in network.tables.items()
        }

    def get_lr_scales(self, lr: float) -> dict[str, Array]:
        if self._worker_count == 1:
            return self._lr_scales
        return {
            name: lr_scale * compute_damping(float(lr) * self._contraction_rates[name], self._worker_count)
            for name, lr_scale in self._lr_scales.items()
        }


def compute_merge_periods(updates_per_round: np.ndarray, max_pending: Array) -> np.ndarray:
    """Return the rounds, as powers of two, in which `updates_per_round` accumulate to about `max_pending`."""
    return round_to_power_of_two(max_pending / np.maximum(updates_per_round, 1e-30))


def count_due_rows(periods: np.ndarray, max_period: float) -> int:
    """Return the number of the ascending `periods` that are at most `max_period`."""
    # Searching for a float would convert all of `periods`.
    return int(np.searchsorted(periods, int(min(max_period, 2**MAX_LOG2_PERIOD)), "right"))


def round_to_power_of_two(value: Array) -> Array:
    return 2 ** np.log2(value).round().clip(0, MAX_LOG2_PERIOD).astype(np.int64)

"""The optimisers, the only code in `nn` that mutates weights. `lr_scale` (rows,) is a per-row factor of `lr`."""

import numpy as np

from cbow_gpu.nn.gradient import Gradient, Weights
from cbow_gpu.runtime.backend import Array, Backend

ACCUMULATOR_SUFFIX = ".squares"  # appended to a table's name for Adagrad's sums of squared gradients


class Sgd:
    """Stochastic gradient descent: w -= lr g."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def initialize_state(self, weights: Weights) -> Weights:
        return {}

    def apply_gradient(self, weights: Weights, gradient: Gradient, lr: float, lr_scale: Array) -> None:
        name, rows, values = gradient
        if len(values):
            self.backend.add_rows(weights[name], rows, -lr * (lr_scale if rows is None else lr_scale[rows]), values)


class Adagrad(Sgd):
    """Adagrad: A += g^2; w -= lr g / sqrt(A). A is initialised to 0.1, and g is first summed over duplicate rows."""

    def initialize_state(self, weights: Weights) -> Weights:
        return {name + ACCUMULATOR_SUFFIX: np.full_like(table, 0.1) for name, table in weights.items()}

    def apply_gradient(self, weights: Weights, gradient: Gradient, lr: float, lr_scale: Array) -> None:
        xp, (name, rows, values) = self.backend.xp, gradient
        if rows is not None and len(rows):
            rows, values = self.backend.sum_duplicate_rows(rows, values)
        index = slice(None) if rows is None else rows
        squares = weights[name + ACCUMULATOR_SUFFIX][index] + values * values
        weights[name + ACCUMULATOR_SUFFIX][index] = squares
        super().apply_gradient(weights, Gradient(name, rows, values / xp.sqrt(squares)), lr, lr_scale)


OPTIMIZERS = {"sgd": Sgd, "adagrad": Adagrad}

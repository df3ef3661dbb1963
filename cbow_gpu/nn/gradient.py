"""The types that backward passes return and optimisers consume."""

from typing import NamedTuple

from cbow_gpu.runtime.backend import Array

Weights = dict[str, Array]  # every table is 2-D


class Gradient(NamedTuple):
    table: str
    rows: Array | None  # (N,) row indices, possibly with duplicates; None selects all rows
    values: Array  # (N, the table's width)


class HeadResult(NamedTuple):
    """The result of a head's forward and backward pass over a batch."""

    loss: Array  # summed over the examples, in float64
    d_hidden: Array  # (B, H)
    gradients: list[Gradient]

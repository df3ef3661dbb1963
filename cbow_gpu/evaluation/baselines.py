"""Recommenders that need no training, against which a model is compared."""

from collections.abc import Container
from itertools import islice

import numpy as np


class PopularityBaseline:
    """A baseline that recommends the rows with the highest `counts` (V,) for every history."""

    def __init__(self, counts: np.ndarray) -> None:
        self._rows = np.argsort(-counts, kind="stable").tolist()

    def recommend(self, k: int, excluded: Container[int]) -> list[int]:
        """Return the `k` most frequent rows that are not in `excluded`."""
        return list(islice((row for row in self._rows if row not in excluded), k))

"""Composers: callables that return the vector of an out-of-vocabulary word, or None if it has none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.vectors.search import normalize_rows

Composer = Callable[[str], np.ndarray | None]


@dataclass(frozen=True)
class SubwordComposer:
    """A composer that averages the rows of `table` for a word's n-grams in `index`, and scales the mean to `norm`."""

    index: SubwordIndex
    table: np.ndarray
    norm: float | None  # to which the mean is scaled, if any

    def __call__(self, word: str) -> np.ndarray | None:
        if not len(rows := self.index.find_rows([word]).values):
            return None
        vector = self.table[rows].mean(axis=0)
        return vector if self.norm is None else self.norm * normalize_rows(vector)


@dataclass(frozen=True)
class RotatedComposer:
    """A composer that multiplies the vectors of `composer` by `rotation` (D1, D2)."""

    composer: Composer
    rotation: np.ndarray

    def __call__(self, word: str) -> np.ndarray | None:
        return None if (vector := self.composer(word)) is None else vector @ self.rotation

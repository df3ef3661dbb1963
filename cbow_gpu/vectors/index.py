"""Top-k search for one query at a time. An approximate pass selects candidates, which are then scored exactly."""

import sys
from typing import Any

import numpy as np

from cbow_gpu.vectors.search import GROUP_SIZE, compute_norms, sort_candidates

ROUNDING_ERROR = 1e-5  # the maximum difference between two summation orders of a cosine

# An int8-quantised copy is built once the float32 passes have taken about as long as building it will.
MIN_QUANTISED_BYTES = 1 << 23  # a smaller matrix stays in the CPU cache
PASSES_TO_QUANTISE = 16
BYTES_TO_IMPORT_NUMBA = 1e10  # that could be scanned in the time that the import takes
MAX_CANDIDATE_FRACTION = 1 / 16  # of the rows: gathering more takes as long as a float32 pass


class Index:
    """The row norms of `matrix` and, after enough queries, its quantised copy."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, self.norms = matrix, compute_norms(matrix)[:, 0]
        self.norms.flags.writeable = False
        self._quantised: Any = None
        self._bytes_scanned = 0

    def compute_cosines(self, directions: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Return the cosines of the unit vectors `directions` (..., D) to `rows` of the matrix."""
        return directions @ self.matrix[rows].T / self.norms[rows]

    def find_nearest(self, direction: np.ndarray, rows: slice, k: int) -> list[tuple[int, float]]:
        """Return (row, cosine) pairs for the `k` rows in the slice `rows` nearest to the unit vector `direction`.

        The result is the same with and without quantisation.
        """
        candidates = rows.start + self._select_candidates(direction, rows, k)
        cosines = np.einsum("nd,d->n", self.matrix.take(candidates, axis=0), direction) / self.norms[candidates]
        result = sort_candidates(candidates[None], cosines[None], k)
        return list(zip(result.rows[0].tolist(), result.scores[0].tolist(), strict=True))

    def _select_candidates(self, direction: np.ndarray, rows: slice, k: int) -> np.ndarray:
        if self._quantised:
            scores = self._quantised.compute_cosines(direction, rows)
            candidates = _select_within_error(scores, self._quantised.max_error + ROUNDING_ERROR, k)
            if len(candidates) < MAX_CANDIDATE_FRACTION * len(scores):
                return candidates
        elif self._should_quantise(self.matrix[rows].nbytes):
            from cbow_gpu.vectors.quantised import QuantisedMatrix

            self._quantised = QuantisedMatrix(self.matrix, self.norms)
        return _select_within_error(self.compute_cosines(direction, rows), ROUNDING_ERROR, k)

    def _should_quantise(self, byte_count: int) -> bool:
        """Record a scan of `byte_count` bytes, and return whether the scans so far justify quantising."""
        self._bytes_scanned += byte_count if byte_count >= MIN_QUANTISED_BYTES else 0
        import_cost = 0 if "cbow_gpu.runtime.jit" in sys.modules else BYTES_TO_IMPORT_NUMBA
        return self._bytes_scanned > PASSES_TO_QUANTISE * self.matrix.nbytes + import_cost


def _select_within_error(scores: np.ndarray, error: float, k: int) -> np.ndarray:
    """Return the indices that could be in the top `k` if each of `scores` is within `error` of its exact value.

    NaN scores are skipped.
    """
    group_count, maxima = len(scores) // GROUP_SIZE, scores
    if group_count > 4 * k:
        maxima = np.fmax.reduce(scores[: group_count * GROUP_SIZE].reshape(GROUP_SIZE, group_count))
    bound = -float(np.partition(-maxima, k)[k]) if k < len(maxima) else -np.inf
    return (scores >= max(-np.inf, bound - 2 * error)).nonzero()[0]  # max() discards a NaN in second position

"""Top-k search by cosine similarity, for many queries at once, on either device."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cbow_gpu.runtime.backend import Array, Backend

MAX_SCORES = 1 << 24  # held in memory at once
MIN_QUERY_BATCH_SIZE = 64  # with fewer queries, the matrix product is bound by memory bandwidth
GROUP_SIZE = 64  # columns that are reduced to their maximum before any partition
NORM_SAMPLE_SIZE = 4096  # rows, which are enough for a median


def compute_norms(matrix: np.ndarray) -> np.ndarray:
    """Return the norms (..., 1) of the rows of `matrix`, for use as divisors: a row of zeros has norm 1."""
    norms = np.sqrt(np.einsum("...d,...d->...", matrix, matrix, dtype=np.float64))[..., None]
    return np.where(norms > 0, norms, 1).clip(1e-37, 1e38).astype(matrix.dtype)


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` with each row scaled to norm 1. A row of zeros is unchanged."""
    if matrix.ndim == 1:  # five times as fast, which is measurable in a single query
        precise = matrix.astype(np.float64)
        return (precise / (math.sqrt(precise @ precise) or 1)).astype(matrix.dtype)
    return matrix / compute_norms(matrix)


def compute_median_norm(matrix: np.ndarray) -> float:
    """Return the median norm of a sample of the rows of `matrix`."""
    return float(np.median(compute_norms(matrix[:: max(1, len(matrix) // NORM_SAMPLE_SIZE)])))


class TopKResult(NamedTuple):
    """For each of Q queries, its top K rows by descending score. Missing entries have the score -inf."""

    rows: np.ndarray  # (Q, K)
    scores: np.ndarray  # (Q, K)

    def to_rankings(self) -> list[list[tuple[int, float]]]:
        """Return each query's (row, score) pairs, without the missing entries."""
        queries = zip(self.rows.tolist(), self.scores.tolist(), strict=True)
        return [[pair for pair in zip(*query, strict=True) if pair[1] > -np.inf] for query in queries]


def search_nearest(
    backend: Backend,
    matrix: np.ndarray,
    norms: np.ndarray,
    queries: np.ndarray,
    k: int,
    excluded: Sequence[Sequence[int]],
) -> Iterator[TopKResult]:
    """Find the rows of `matrix` with the highest cosine similarity to each query.

    Parameters
    ----------
    backend
        Computes the scores. `matrix` is copied to its device once.
    matrix, norms
        The rows (V, D) to search and their norms (V,), on the host.
    queries
        Unit vectors (Q, D), on the host.
    k, excluded
        As in `select_top_k`.

    Yields
    ------
    TopKResult
        The result for each consecutive batch of `queries`.
    """
    batch_size = max(MAX_SCORES // max(len(matrix), 1), MIN_QUERY_BATCH_SIZE)
    normalizes_matrix = len(queries) > matrix.shape[1]  # which then takes fewer divisions than the scores would
    with backend.activate_device():
        rows = backend.to_device(matrix / norms[:, None] if normalizes_matrix else matrix)
        divisors = backend.to_device(norms)
        buffer = backend.xp.empty((min(batch_size, len(queries)), len(matrix)), np.float32)
        for start in range(0, len(queries), batch_size):
            batch = backend.to_device(queries[start : start + batch_size])
            scores = backend.xp.matmul(batch, rows.T, out=buffer[: len(batch)])
            if not normalizes_matrix:
                scores /= divisors
            yield select_top_k(backend, scores, k, excluded[start : start + batch_size])


def select_top_k(backend: Backend, scores: Array, k: int, excluded: Sequence[Sequence[int]] = ()) -> TopKResult:
    """Select each query's `k` highest scores.

    Parameters
    ----------
    backend
        The device that holds `scores`.
    scores
        (Q, V): each query's score for each row. Excluded entries are overwritten.
    k
        The number of rows to select for each query.
    excluded
        For each query, the rows that must not be selected. Those outside 0..V - 1 are ignored.

    Returns
    -------
    TopKResult
        Arrays (Q, min(k, V)) on the host.
    """
    xp = backend.xp
    entries = [(query, row) for query, rows in enumerate(excluded) for row in rows if 0 <= row < scores.shape[1]]
    scores[tuple(xp.asarray(np.array(entries, int).reshape(-1, 2).T))] = -np.inf
    rows = _select_candidates(backend, scores, k)
    scores = xp.take_along_axis(scores, rows, axis=1)
    if 0 < k < scores.shape[1]:
        top = xp.argpartition(-scores, k, axis=1)[:, :k]
        rows, scores = xp.take_along_axis(rows, top, axis=1), xp.take_along_axis(scores, top, axis=1)
    return sort_candidates(backend.to_host(rows), backend.to_host(scores), k)


def sort_candidates(rows: np.ndarray, scores: np.ndarray, k: int) -> TopKResult:
    """Return the top `k` of each query's candidate `rows` (Q, N) by `scores`. Ties are ordered by row index."""
    order = np.arange(len(rows))[:, None], np.lexsort((rows, -scores))[:, :k]
    return TopKResult(rows[order], scores[order])


def _select_candidates(backend: Backend, scores: Array, k: int) -> Array:
    """Return column indices (Q, N), on `backend`, that include the top `k` of each row of `scores` (Q, V).

    If there are more than `k` groups of GROUP_SIZE columns, the result is the `k` groups with the highest maxima, plus
    the columns that are in no group.
    """
    xp, (query_count, width) = backend.xp, scores.shape
    group_count = width // GROUP_SIZE  # group g is columns g, g + group_count, and so on
    if width <= k:
        return xp.tile(xp.arange(width), (query_count, 1))
    if group_count <= k:
        return xp.argpartition(-scores, k, axis=1)[:, :k].copy()
    maxima = scores[:, : group_count * GROUP_SIZE].reshape(query_count, GROUP_SIZE, group_count).max(axis=1)
    groups = xp.argpartition(-maxima, k, axis=1)[:, :k]
    members = (groups[:, :, None] + group_count * xp.arange(GROUP_SIZE)).reshape(query_count, -1)
    return xp.concatenate([members, xp.tile(xp.arange(group_count * GROUP_SIZE, width), (query_count, 1))], axis=1)

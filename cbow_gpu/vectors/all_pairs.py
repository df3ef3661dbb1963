"""All-pairs nearest-neighbour search on the CPU. The cosine is symmetric, so each one is computed only once.

The upper triangle of the cosine matrix is computed a tile at a time. Each row keeps its top k so far, and takes from a
tile only the scores above its k-th. Those quickly become rare, so the matrix products dominate the time.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from cbow_gpu.runtime import blas, machine, terminal
from cbow_gpu.runtime.backend import CPU
from cbow_gpu.vectors.search import TopKResult, select_top_k

TILE_SIZE = 1024  # rows and columns: the product runs at full speed, and its 4 MB stay in the CPU cache
MAX_K = TILE_SIZE // 8  # with more neighbours, merging costs more than the symmetry saves

Candidates = tuple[np.ndarray, np.ndarray, np.ndarray]  # each (N,): row within a tile, neighbour, score


def search_all_pairs(units: np.ndarray, k: int) -> Iterator[TopKResult]:
    """Find the nearest other rows of every row.

    Parameters
    ----------
    units
        Unit vectors (V, D).
    k
        The number of neighbours of each row.

    Returns
    -------
    Iterator[TopKResult]
        The results for consecutive batches of rows.
    """
    order = np.random.default_rng(0).permutation(len(units))  # so that later tiles score no higher than earlier ones
    units = units[order]
    tiles = [slice(start, min(start + TILE_SIZE, len(units))) for start in range(0, len(units), TILE_SIZE)]
    result = TopKResult(np.zeros((len(units), k), np.int32), np.full((len(units), k), -np.inf, np.float32))
    diagonals = [list(zip(tiles, tiles[offset:], strict=False)) for offset in range(1, len(tiles))]
    pending: dict[int, list[Candidates]] = {tile.start: [] for tile in tiles}
    with blas.limit_blas_threads(1), ThreadPoolExecutor(machine.count_usable_cores()) as pool:
        list(pool.map(partial(_search_within_tile, units, result), tiles))
        for offset, pairs in enumerate(terminal.track_progress(diagonals, sum(map(len, diagonals)), "tiles", len), 1):
            find_candidates = partial(_find_candidates, units, result.scores[:, -1].copy())
            for pair, pair_candidates in zip(pairs, pool.map(find_candidates, pairs), strict=True):
                for tile, candidates in zip(pair, pair_candidates, strict=True):
                    pending[tile.start].append(candidates)
            if offset.bit_count() == 1 or offset == len(diagonals):  # merge at doubling intervals
                list(pool.map(partial(_merge_candidates, result), tiles, pending.values()))
    inverse = np.argsort(order)
    return (TopKResult(order[result.rows[inverse[tile]]], result.scores[inverse[tile]]) for tile in tiles)


def _search_within_tile(units: np.ndarray, result: TopKResult, tile: slice) -> None:
    diagonal = np.arange(tile.stop - tile.start)[:, None].tolist()
    rows, scores = select_top_k(CPU, units[tile] @ units[tile].T, result.rows.shape[1], diagonal)
    result.rows[tile, : rows.shape[1]], result.scores[tile, : rows.shape[1]] = tile.start + rows, scores


def _find_candidates(units: np.ndarray, thresholds: np.ndarray, pair: tuple[slice, slice]) -> list[Candidates]:
    """Return, for each tile of `pair`, the cosines to the other tile that exceed its rows' `thresholds` (V,).

    The tiles are row slices of the unit vectors `units` (V, D).
    """
    first, second = pair
    scores = units[first] @ units[second].T
    rows, columns = np.divmod(np.flatnonzero(scores > thresholds[first, None]).astype(np.int32), scores.shape[1])
    for_first = rows, second.start + columns, scores[rows, columns]
    rows, columns = np.divmod(np.flatnonzero(scores > thresholds[second]).astype(np.int32), scores.shape[1])
    return [for_first, (columns, first.start + rows, scores[rows, columns])]


def _merge_candidates(result: TopKResult, tile: slice, pending: list[Candidates]) -> None:
    """Merge the candidates in `pending` into the row slice `tile` of `result`, and clear `pending`."""
    row_count, k = result.rows[tile].shape
    current = np.repeat(np.arange(row_count), k), result.rows[tile].ravel(), result.scores[tile].ravel()
    rows, neighbours, scores = map(np.concatenate, zip(current, *pending, strict=True))
    pending.clear()
    by_row, sizes = np.argsort(rows.astype(np.int16), kind="stable"), np.bincount(rows)  # int16 gets a radix sort
    padded = np.full((row_count, sizes.max()), -np.inf, np.float32)
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = scores[by_row]
    columns, result.scores[tile] = select_top_k(CPU, padded, k)
    result.rows[tile] = neighbours[by_row.take((np.cumsum(sizes) - sizes)[:, None] + columns, mode="clip")]

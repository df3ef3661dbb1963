"""Metrics, and the results that evaluations return."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    score: float  # NaN if too few entries are covered to compute a score
    covered: int
    total: int
    unusable: int = 0  # lines that could not be parsed
    sections: tuple[tuple[str, "Score"], ...] = ()


class NextItemScore(NamedTuple):
    score: float  # the hit rate at 10. An unknown last item is a miss
    ndcg: float  # at 10
    covered: int  # histories whose last item, and enough of the items before it, are in the vocabulary
    total: int
    unusable: int  # histories that have one item, or that end in an item that `predict` excludes
    catalogue: float  # the fraction of all items that were recommended at least once
    popular_score: float  # of recommending the most frequent items to everyone
    popular_ndcg: float


def compute_hit_and_ndcg(ranking: Sequence[int], target: int | None) -> tuple[float, float]:
    """Score one ranking that has one relevant item.

    Parameters
    ----------
    ranking
        Rows, by descending score.
    target
        The relevant row, or None if the item has no row.

    Returns
    -------
    tuple[float, float]
        1 and 1 / log2(1 + rank) if `target` is in `ranking`; otherwise zeros.
    """
    return (1, 1 / math.log2(2 + ranking.index(target))) if target in ranking else (0, 0)


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Compute a rank correlation.

    Parameters
    ----------
    first, second
        Paired values (N,).

    Returns
    -------
    float
        Spearman's rho, or NaN if either argument is constant.
    """
    from scipy.stats import spearmanr  # slow to import, and no query needs it

    return float(spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else math.nan

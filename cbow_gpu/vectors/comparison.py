"""Comparing two sets of vectors: aligning one to the other's space, and finding the words whose use changed."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cbow_gpu.io.keys import Key, find_row
from cbow_gpu.runtime.backend import Backend, select_backend
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.validation import validate_count
from cbow_gpu.vectors.search import normalize_rows
from cbow_gpu.vectors.similarities import Similarities

ANCHOR_COUNT = 5000  # the most frequent shared words, whose vectors have the least noise
FREQUENCY_BIN_SIZE = 200  # words of similar frequency, against which a word's distance is standardised
# Log distances are approximately normal. These two bounds prevent small distances from being amplified.
DISTANCE_OFFSET, MIN_STANDARD_DEVIATION = 0.1, 0.2
CHANCE_SHIFT = 5  # is seldom exceeded between random halves of one corpus: English and German novels, and Wikipedia
MAD_TO_SIGMA = 1.4826
NEIGHBOUR_COUNT = 5


class Shift(NamedTuple):
    word: Key
    shift: float  # standard deviations by which `distance` exceeds that of words of similar frequency
    distance: float  # between its two aligned vectors: 0 if they are equal, and about 1 if they are unrelated
    counts: tuple[int | None, int | None]
    neighbours: tuple[list[Key], list[Key]]


def compute_rotation(first: Similarities, second: Similarities) -> np.ndarray:
    """Return the orthogonal Procrustes map (D1, D2) from `first` to `second`. If D2 < D1, it is a projection."""
    first_rows, second_rows = _find_shared_rows(first, second)[:, :ANCHOR_COUNT]
    anchors = normalize_rows(first.read_only[first_rows]), normalize_rows(second.read_only[second_rows])
    left, _, right = _compute_shared_axes(*anchors)
    return left @ right


def compare(first: Any, second: Any, topn: int | None = 20, min_count: int = 0, device: str = "cpu") -> list[Shift]:
    """Find the words whose use differs most between two models.

    The vectors of rare words are noisy, so each word is ranked against those of similar frequency.

    Parameters
    ----------
    first, second
        Models, or their vectors.
    topn
        The number of words to return, or None for all shared words.
    min_count
        The minimum count of a returned word, in both models.
    device
        "cpu", "cuda", "cuda:N" or "auto".

    Returns
    -------
    list[Shift]
        By descending shift.
    """
    first, second = getattr(first, "wv", first), getattr(second, "wv", second)
    if not (isinstance(first, Similarities) and isinstance(second, Similarities)):
        raise CbowError(
            f"first and second must be models or vectors, got {type(first).__name__} and {type(second).__name__}. "
            "Open a file with cbow_gpu.load."
        )
    first_rows, second_rows = _find_shared_rows(first, second)
    distances = _compute_distances(select_backend(device), first.read_only[first_rows], second.read_only[second_rows])
    shifts = _compute_z_scores(np.log(distances + DISTANCE_OFFSET))
    is_frequent = np.minimum(first.estimated_counts[first_rows], second.estimated_counts[second_rows]) >= min_count
    order = np.argsort(-shifts, kind="stable")
    order = order[is_frequent[order]][: None if topn is None else validate_count("topn", topn)]
    words = [first.index_to_key[row] for row in first_rows[order]]
    counts = zip(_get_counts(first, first_rows[order]), _get_counts(second, second_rows[order]), strict=True)
    neighbours = zip(_find_neighbours(first, words, device), _find_neighbours(second, words, device), strict=True)
    return list(map(Shift, words, shifts[order].tolist(), distances[order].tolist(), counts, neighbours))


def find_unshared_keys(first: Similarities, second: Similarities, topn: int) -> list[Key]:
    """Return the `topn` most frequent keys of `first` that `second` lacks."""
    by_count = (first.index_to_key[row] for row in np.argsort(-first.estimated_counts, kind="stable"))
    return list(islice((key for key in by_count if find_row(key, second.key_to_index) is None), topn))


def _compute_shared_axes(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Return the SVD of `first`.T @ `second`: left axes (D1, K), singular values (K,), and right axes (K, D2)."""
    return [factor.astype(np.float32) for factor in np.linalg.svd(first.T.astype(np.float64) @ second, False)]


def _compute_distances(backend: Backend, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distances (N,) between the aligned rows of `first` and `second`, computed on `backend`.

    Each shared axis is weighted by its singular value, to suppress noise.
    """
    units = map(normalize_rows, (first, second))
    first, second = (normalize_rows(rows - rows[:ANCHOR_COUNT].mean(axis=0)) for rows in units)
    left, agreement, right = _compute_shared_axes(first[:ANCHOR_COUNT], second[:ANCHOR_COUNT])
    with backend.activate_device():
        first, second, left, agreement, right = map(backend.to_device, (first, second, left, agreement, right))
        first, second = first @ left, second @ right.T
        unrelated_distance = float((first**2 + second**2).sum(axis=0) @ agreement) / len(first)
        return backend.to_host((first - second) ** 2 @ agreement) / max(unrelated_distance, 1e-30)


def _find_shared_rows(first: Similarities, second: Similarities) -> np.ndarray:
    """Return the shared keys' rows (2, N) in `first` and `second`, by ascending noise, which scales as 1 / count."""
    index = second.key_to_index
    pairs = [(row, other) for row, key in enumerate(first) if (other := find_row(key, index)) is not None]
    if len(pairs) < (required_count := min(first.vector_size, second.vector_size)):
        raise CbowError(f"The vectors share {len(pairs):,} keys, but alignment requires at least {required_count}.")
    rows = np.array(pairs).T
    noise = 1 / np.maximum(first.estimated_counts[rows[0]], 1) + 1 / np.maximum(second.estimated_counts[rows[1]], 1)
    return rows[:, np.argsort(noise, kind="stable")]


def _compute_z_scores(distances: np.ndarray) -> np.ndarray:
    """Return robust z-scores of `distances`, which are sorted by frequency, relative to the nearby entries."""
    indices = np.arange(len(distances))
    bins = np.array_split(indices, max(1, len(distances) // FREQUENCY_BIN_SIZE))
    centres = [members.mean() for members in bins]
    residuals = distances - np.interp(indices, centres, [np.median(distances[members]) for members in bins])
    deviations = [MAD_TO_SIGMA * np.median(np.abs(residuals[members])) for members in bins]
    return residuals / np.maximum(np.interp(indices, centres, deviations), MIN_STANDARD_DEVIATION)


def _get_counts(vectors: Similarities, rows: np.ndarray) -> list[Any]:
    return [None] * len(rows) if vectors.counts is None else vectors.counts[rows].tolist()


def _find_neighbours(vectors: Similarities, words: list[Key], device: str) -> list[list[Key]]:
    return [list(dict(ranking)) for ranking in vectors.most_similar_batch(words, topn=NEIGHBOUR_COUNT, device=device)]

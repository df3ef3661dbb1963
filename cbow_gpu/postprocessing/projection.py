"""Projecting new words into the space of another tool's vectors.

After a warm start, only the new words' input rows can compensate for the mismatch between the old rows and a new head.
That biases them all in one direction, so they cluster. The output rows have no such bias, since they are trained
identically for old and new words. A linear map from output rows to vectors, fitted on the old words by ridge
regression, therefore also predicts the vectors of the new words (after Khodak et al. 2018).
"""

import numpy as np

from cbow_gpu.vectors.search import normalize_rows

HALF_WEIGHT_COUNT = 10  # the count in the new corpus at which an old word has weight 0.5 in the regression
MIN_WORDS_PER_DIM, MAX_FIT_WORDS = 4, 50_000  # bounds on the number of old words in the regression
RIDGE_PENALTY = 1e-3
# The weight of the trained vectors at full agreement with the mapped ones. Tuned on held-out words of Wikipedia.
TRAINED_VECTOR_WEIGHT = 5


def project_new_vectors(old: np.ndarray, new: np.ndarray, outputs: np.ndarray, old_counts: np.ndarray) -> np.ndarray:
    """Return the directions (N, D) of the `new` vectors in the space of the `old` vectors.

    `outputs` has a row for each old word, followed by a row for each new word. `old_counts` are the old words' counts
    in the new corpus. If too few are non-zero for the regression, `new` is returned unchanged.
    """
    rows = np.argsort(-old_counts, kind="stable")[: min(np.count_nonzero(old_counts), MAX_FIT_WORDS)]
    if len(rows) < MIN_WORDS_PER_DIM * old.shape[1]:
        return new
    weights = np.sqrt(old_counts[rows] / (old_counts[rows] + HALF_WEIGHT_COUNT))[:, None]
    features = weights * _build_features(outputs[rows])
    gram = features.T @ features
    gram += RIDGE_PENALTY * gram.diagonal().mean() * np.eye(len(gram))
    mapping = np.linalg.solve(gram, features.T @ (weights * normalize_rows(old[rows]))).astype(np.float32)
    mapped, trained = normalize_rows(_build_features(outputs[len(old) :]) @ mapping), normalize_rows(new)
    agreement = max(float(np.median((mapped * trained).sum(axis=1))), 0)
    return normalize_rows(mapped + TRAINED_VECTOR_WEIGHT * agreement**2 * trained)


def _build_features(outputs: np.ndarray) -> np.ndarray:
    """Return the unit-norm rows of `outputs`, with a column of ones for the intercept."""
    return np.pad(normalize_rows(outputs), ((0, 0), (0, 1)), constant_values=1)

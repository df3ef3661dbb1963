"""Refining trained vectors with character n-grams, which gives much of the benefit of fastText's subwords.

Let v be the unit-norm vectors, m their mean, and C = unit(v - m). For a given word, an n-gram's direction is that of
the sum of C over the *other* words that contain it, weighted by count / (count + HALF_WEIGHT_COUNT). The word's offset
is the mean of those directions, each weighted by its agreement with the word's own C. So carpet moves toward carpets,
which has similar contexts, and not toward carpenter. A rare word's vector is noisy, so it is first shrunk toward m.
"""

import logging

import numpy as np

from cbow_gpu.postprocessing.spelling_index import SpellingIndex, build_spelling_index
from cbow_gpu.runtime.backend import CPU, Array, Backend
from cbow_gpu.runtime.ragged import Ragged

log = logging.getLogger(__name__)

# Tuned on Wikipedia, GCIDE and German novels, by benchmark scores and by inspecting nearest neighbours.
HALF_WEIGHT_COUNT = 20  # the count at which a word has weight 0.5 in its n-grams' sums
HALF_WEIGHT_NORM = 0.5  # the norm of a sum at which its direction has weight 0.5
GAIN = 0.7  # higher values improve morphological similarity at the cost of semantic similarity
MAX_SHRINKAGE = 0.75  # as a fraction of the distance to the mean
# A word with RARE_COUNT gets half of MAX_SHRINKAGE. That count is scaled down for corpora below REFERENCE_TOKEN_COUNT.
RARE_COUNT, REFERENCE_TOKEN_COUNT = 60, 17e6

MIN_SQUARED_NORM = 1e-6  # of the other words' sum, which rounding could make negative
MEAN_SEGMENT_SIZE = 256  # rows that are summed in float32. Their sums are added in float64
TEMPORARY_ROWS = 8  # the maximum number of temporary rows per row of a batch
TEMPORARY_FLOATS = 256  # also per row of a batch: about 12 arrays with one value per n-gram of the word


def refine_vectors(
    vectors: np.ndarray, counts: np.ndarray, index: SpellingIndex, backend: Backend = CPU, thread_count: int = 1
) -> np.ndarray:
    """Return the refined `vectors` (V, D), with their norms preserved. `vectors` may be overwritten.

    `counts` (V,) are the word counts, and `index` maps between words and n-grams. The computation runs on `backend` if
    that has enough free memory, and otherwise on the CPU, where it uses `thread_count` threads.
    """
    if backend is not CPU and _estimate_bytes(vectors, index, backend) > backend.get_free_memory():
        log.info("%s has insufficient free memory for --spelling; falling back to the CPU.", backend.name)
        backend = CPU
    with backend.activate_device():
        return _Refiner(vectors, counts, index, backend, thread_count).run_passes()


def compile_kernels(backend: Backend) -> None:
    """Refine three dummy vectors, so that `backend` compiles or loads each kernel before it is needed."""
    words = ["walked", "walking", "walks"]
    refine_vectors(np.eye(len(words), dtype=np.float32), np.ones(len(words)), build_spelling_index(words), backend)


def _estimate_bytes(vectors: np.ndarray, index: SpellingIndex, backend: Backend) -> int:
    word_count, width = vectors.shape
    row_count = word_count + index.words_by_ngram.segment_count
    temporaries = min(row_count, backend.row_batch_size) * (TEMPORARY_ROWS * width + TEMPORARY_FLOATS)
    return vectors.itemsize * (row_count * (width + 1) + temporaries)


class _Refiner:
    """The state of one refinement. Each stage is a pass over batches of rows; per-word scalars stay on the host."""

    def __init__(
        self, vectors: np.ndarray, counts: np.ndarray, index: SpellingIndex, backend: Backend, thread_count: int
    ) -> None:
        self.index, self.backend, self.thread_count = index, backend, thread_count
        self.vectors = backend.to_device(vectors)
        self.norms, self.centred_norms = np.empty((2, len(vectors)), np.float32)
        self.word_weights = (counts / (counts + HALF_WEIGHT_COUNT)).astype(np.float32)
        rare_count = RARE_COUNT * (np.clip(counts.sum(), 1, REFERENCE_TOKEN_COUNT) / REFERENCE_TOKEN_COUNT) ** 0.5
        self.retention = (1 - MAX_SHRINKAGE * rare_count / (counts + rare_count)).astype(np.float32)
        self.sums = backend.xp.empty((index.words_by_ngram.segment_count, vectors.shape[1]), np.float32)
        self.squared_sums = backend.xp.empty(len(self.sums), np.float32)

    def run_passes(self) -> np.ndarray:
        backend, word_count = self.backend, len(self.vectors)
        totals = backend.map_row_batches(self._normalize_vectors, word_count, self.thread_count)
        self.mean = backend.to_device((np.sum(totals, axis=0) / word_count).astype(np.float32))
        backend.map_row_batches(self._centre_vectors, word_count, self.thread_count)
        backend.map_row_batches(self._sum_ngrams, len(self.sums), self.thread_count)
        backend.map_row_batches(self._update_vectors, word_count, self.thread_count)
        return backend.to_host(self.vectors)

    def _normalize_vectors(self, words: slice) -> np.ndarray:
        """Scale the vectors of `words` to norm 1, and return their sum."""
        vectors = self.vectors[words]
        self.norms[words] = self._compute_norms(vectors)
        vectors *= self._to_column(1 / self.norms[words])
        rows = np.arange(len(vectors), dtype=np.int32)
        segments = Ragged(np.append(rows[::MEAN_SEGMENT_SIZE], len(rows)).astype(np.int64), rows)
        sums = self._multiply_sparse(segments, np.ones(len(rows), np.float32), vectors)
        return self.backend.to_host(sums).sum(axis=0, dtype=np.float64)

    def _centre_vectors(self, words: slice) -> None:
        vectors = self.vectors[words]
        vectors -= self.mean
        self.centred_norms[words] = self._compute_norms(vectors)

    def _sum_ngrams(self, ngrams: slice) -> None:
        """Compute, for each of `ngrams`, the weighted sum of C over all words that contain it."""
        pattern = self.index.words_by_ngram.get_range(ngrams)
        weights = self.word_weights[pattern.values] / self.centred_norms[pattern.values]
        self.sums[ngrams] = self._multiply_sparse(pattern, weights, self.vectors)
        self.squared_sums[ngrams] = self._sum_squares(self.sums[ngrams])

    def _update_vectors(self, words: slice) -> None:
        vectors = self.vectors[words]
        refined = self._compute_offsets(words)
        refined += vectors * self._to_column(self.retention[words])
        refined += self.mean
        self.backend.xp.multiply(
            refined, self._to_column(self.norms[words] / self._compute_norms(refined)), out=vectors
        )

    def _compute_offsets(self, words: slice) -> Array:
        """Return the n-gram offsets of `words`. A leave-one-out sum is the n-gram's sum minus the word's own term."""
        backend, xp = self.backend, self.backend.xp
        pattern = self.index.ngrams_by_word.get_range(words)
        (starts, ngrams), rows = pattern.map_arrays(backend.to_device), backend.to_device(pattern.get_segment_indices())
        directions = self.vectors[words] * self._to_column(1 / self.centred_norms[words])
        word_weights = backend.to_device(self.word_weights[words])

        products, own_norms = backend.dot_rows(directions, rows, self.sums, ngrams), word_weights[rows]
        squared_norms = self.squared_sums[ngrams] - own_norms * (products + products - own_norms)
        other_norms = xp.sqrt(xp.maximum(squared_norms, np.float32(MIN_SQUARED_NORM)))
        agreements = xp.sqrt(xp.maximum(products - own_norms, np.float32(0)) / other_norms)
        weights = agreements / (other_norms + np.float32(HALF_WEIGHT_NORM))

        offsets = backend.sum_segments(self.sums, Ragged(starts, ngrams), weights)
        directions *= backend.sum_segments(word_weights[:, None], Ragged(starts, rows), weights)
        offsets -= directions
        offsets *= self._to_column(GAIN / np.maximum(pattern.sizes, 1))
        return offsets

    def _multiply_sparse(self, pattern: Ragged, weights: np.ndarray, table: Array) -> Array:
        """Return S @ `table`, where the sparse matrix S has the sparsity `pattern` and the values `weights`."""
        to_device = self.backend.to_device
        return self.backend.sum_segments(table, pattern.map_arrays(to_device), to_device(weights))

    def _sum_squares(self, table: Array) -> Array:
        rows = self.backend.to_device(np.arange(len(table), dtype=np.int32))
        return self.backend.dot_rows(table, rows, table, rows)

    def _compute_norms(self, table: Array) -> np.ndarray:
        """Return the norm of each row of `table`, with 1 for a zero row so that it is a safe divisor."""
        norms = np.sqrt(self.backend.to_host(self._sum_squares(table)))
        return np.where(norms > 0, norms, 1)

    def _to_column(self, values: np.ndarray) -> Array:
        return self.backend.to_device(values.astype(np.float32)[:, None])

"""A vector for each text, from the vectors of its words.

By default a word of relative frequency f has the weight -ln f. A steeper weight, such as the a / (a + f) of Arora et
al. (2017), suppresses words like "great" and "where", which a classifier needs. The weighted sum is then centred and
partly whitened. Both steps depend only on the vocabulary's counts and vectors, and not on the other texts.
"""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cbow_gpu.corpus.documents import ReadOptions
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.text_encoder import TextEncoder, iter_texts
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.runtime.backend import Backend
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.vectors import keyed, search

log = logging.getLogger(__name__)

# Fitted on matching the halves of Wikipedia passages, and on classifying six sets of texts.
WHITENING_EXPONENT = 0.5  # each principal axis is divided by its variance to this power
MIN_VARIANCE = 0.05  # relative to the mean variance: axes below it contain only noise, which must not be amplified
MAX_SAMPLED_WORDS = 100_000  # the most frequent, which make up nearly all of any text


class _Statistics(NamedTuple):
    norms: np.ndarray  # (V,), of the vectors from which the other fields were computed
    weights: np.ndarray  # (V,): -ln f / norm
    mean: np.ndarray  # (D,)
    whitening: np.ndarray  # (D, D), symmetric, so that a text stays near its words


class Embedder:
    """Embeds texts with `vectors`, after `reader` tokenises them."""

    def __init__(self, vectors: keyed.KeyedMatrix, reader: QueryReader) -> None:
        self.vectors, self.keys = vectors, vectors.index_to_key
        self.encoder = TextEncoder(Vocabulary(self.keys, vectors.estimated_counts, sorted(reader.phrases)), reader)
        self._statistics: _Statistics | None = None

    def embed_batches(self, backend: Backend, texts: Any, options: ReadOptions, mean: bool) -> Iterator[np.ndarray]:
        """Embed `texts`, a batch at a time.

        Parameters
        ----------
        backend
            Computes the sums. The word vectors are copied to its device once.
        texts
            As in `Model.embed`.
        options
            The column and the encoding of `texts`.
        mean
            Whether to take the unweighted mean of the word vectors.

        Yields
        ------
        np.ndarray
            (N, D), on the host. A text with no known word has a row of zeros.
        """
        text_count = empty_count = 0
        with backend.activate_device():
            matrix = backend.to_device(np.ascontiguousarray(self.vectors.read_only))
        for words in self.encoder.encode_batches(iter_texts(texts, options)):
            text_count, empty_count = text_count + words.segment_count, empty_count + int(np.sum(words.sizes == 0))
            with backend.activate_device():
                batch = (_average_words if mean else self._sum_and_whiten)(backend, matrix, words)
            yield batch
        if empty_count:
            log.warning(
                "%s of %s texts have no known word; their vectors are zeros.", f"{empty_count:,}", f"{text_count:,}"
            )

    def _sum_and_whiten(self, backend: Backend, matrix: Any, words: Ragged) -> np.ndarray:
        if self._statistics is None or self._statistics.norms is not self.vectors.norms:
            self._statistics = _compute_statistics(self.vectors)
        norms, weights, mean, whitening = self._statistics
        segments = words.map_arrays(backend.to_device), backend.to_device(weights[words.values])
        sums = backend.sum_segments(matrix, *segments)
        sums -= backend.sum_segments(backend.to_device(norms.reshape(-1, 1)), *segments) * backend.to_device(mean)
        return search.normalize_rows(backend.to_host(sums @ backend.to_device(whitening)))


def _average_words(backend: Backend, matrix: Any, words: Ragged) -> np.ndarray:
    sums = backend.sum_segments(
        matrix, words.map_arrays(backend.to_device), backend.xp.ones(len(words.values), np.float32)
    )
    return backend.to_host(sums) / np.maximum(words.sizes, 1).astype(np.float32)[:, None]


def _compute_statistics(vectors: keyed.KeyedMatrix) -> _Statistics:
    counts, norms = np.maximum(vectors.estimated_counts, 1), vectors.norms
    frequencies = counts / (counts.sum() + 1)  # below 1, even if there is only one word
    weights = -np.log(frequencies)
    rows = np.argsort(-frequencies, kind="stable")[:MAX_SAMPLED_WORDS]
    units, masses = search.normalize_rows(vectors.read_only[rows]), (frequencies * weights)[rows]
    masses = (masses / masses.sum()).astype(np.float32)
    mean = masses @ units
    units -= mean
    units *= np.sqrt(masses)[:, None]
    variances, axes = np.linalg.eigh((units.T @ units).astype(np.float64))
    scales = (variances.clip(0) / max(variances.mean(), 1e-30) + MIN_VARIANCE) ** -WHITENING_EXPONENT
    return _Statistics(norms, weights.astype(np.float32) / norms, mean, ((axes * scales) @ axes.T).astype(np.float32))

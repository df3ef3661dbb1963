"""Computing a model's word vectors from its trained tables."""

import numpy as np

from cbow_gpu.corpus.subwords import SubwordIndex
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.nn.embedding import BagEmbedding
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.postprocessing.spelling import refine_vectors
from cbow_gpu.postprocessing.spelling_index import SpellingIndex, build_spelling_index
from cbow_gpu.runtime.backend import CPU, Backend
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.settings.schema import Settings
from cbow_gpu.vectors.composers import SubwordComposer
from cbow_gpu.vectors.search import compute_median_norm, compute_norms, normalize_rows

OUTPUT_BLEND_WEIGHT = 0.7  # relative to the input vector, both at norm 1. Tuned on Wikipedia and GCIDE
MIN_UNEDITED_COSINE = 0.7  # the median cosine of stored and recomputed vectors; above 0.8 after spelling
COMPARED_WORD_COUNT = 1024  # enough for a median cosine


def compute_vectors(
    settings: Settings,
    weights: Weights,
    vocabulary: Vocabulary,
    ngrams: Ragged | None,
    thread_count: int,
    backend: Backend = CPU,
    spelling_index: SpellingIndex | None = None,
) -> np.ndarray:
    """Return the vectors (V, D) of `vocabulary`, computed from `weights` as `settings` specifies.

    The result is the `inputs` table itself if nothing has to be computed. `weights` and the result are on the host.
    `ngrams` lists each word's subword rows, if any, and `thread_count` is the number of CPU threads. Spelling
    refinement runs on `backend`, and builds `spelling_index` if that is None.
    """
    vectors = _combine_tables(settings, weights, ngrams, thread_count)
    if not settings.spelling:
        return vectors
    vectors = vectors.copy() if vectors is weights["inputs"] else vectors
    spelling_index = spelling_index or build_spelling_index(vocabulary.words)
    is_untrained = ~vectors.any(axis=1)
    vectors = refine_vectors(vectors, vocabulary.total_counts * ~is_untrained, spelling_index, backend, thread_count)
    vectors[is_untrained] = 0
    return vectors


def _combine_tables(settings: Settings, weights: Weights, ngrams: Ragged | None, thread_count: int = 1) -> np.ndarray:
    inputs = weights["inputs"]
    if ngrams is None and settings.vectors == "input":
        return inputs
    embedding = BagEmbedding(CPU, ngrams, exact=True)
    vectors = np.empty_like(inputs)

    def combine_batch(words: slice) -> None:
        vectors[words] = embedding.forward(weights, np.arange(words.start, words.stop))[0]
        if settings.vectors != "input":
            _add_outputs(settings.vectors, vectors[words], weights["outputs"][words])

    CPU.map_row_batches(combine_batch, len(inputs), thread_count)
    return vectors


def detect_edits(
    settings: Settings, is_warm_start: bool, weights: Weights, ngrams: Ragged | None, vectors: np.ndarray
) -> bool:
    """Return whether `vectors` were edited, for format versions 1 and 2, which did not record that.

    They are compared with vectors recomputed from `settings`, `weights` and `ngrams`. Spelling and warm starts cannot
    be reproduced from a file, so with `settings.spelling` or `is_warm_start` only a large change is detected.
    """
    expected = _combine_tables(settings, weights | {"inputs": weights["inputs"][:COMPARED_WORD_COUNT]}, ngrams)
    if vectors.shape != weights["inputs"].shape:
        return True
    actual = vectors[:COMPARED_WORD_COUNT]
    if not (settings.spelling or is_warm_start):
        return not np.allclose(actual, expected, atol=1e-6)
    return not np.median((normalize_rows(expected) * normalize_rows(actual)).sum(axis=1)) > MIN_UNEDITED_COSINE


def _add_outputs(choice: str, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Combine `outputs` into `inputs` in place, as specified by `choice`: "blend", "output" or "sum".

    A zero input row belongs to a word that occurred in no example, so its output row is ignored.
    """
    output_scales = inputs.any(axis=1, keepdims=True).astype(inputs.dtype)
    if choice == "blend":
        inputs /= compute_norms(inputs)
        output_scales *= OUTPUT_BLEND_WEIGHT / compute_norms(outputs)
    elif choice == "output":
        inputs[:] = 0
    inputs += output_scales * outputs


def build_composer(
    settings: Settings, index: SubwordIndex | None, weights: Weights, vectors: np.ndarray
) -> SubwordComposer | None:
    """Return a composer of out-of-vocabulary vectors from `weights["subwords"]`, or None without a subword `index`.

    If `settings.vectors` is "blend", which discards the inputs' scale, composed vectors get the median norm of
    `vectors`.
    """
    norm = compute_median_norm(vectors) if index and settings.vectors == "blend" else None
    return SubwordComposer(index, weights["subwords"], norm) if index else None

"""Building the final model, with its vectors computed on the training device."""

from pathlib import Path

from cbow_gpu.model.model import Model
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.postprocessing import spelling, word_vectors
from cbow_gpu.postprocessing.spelling_index import build_spelling_index
from cbow_gpu.runtime.backend import Backend
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.runtime.threads import release_freed_memory, start_in_background
from cbow_gpu.training.state import RunState


class ModelBuilder:
    """The builder of a run's model. Work that is independent of the weights runs in the background during training."""

    def __init__(self, state: RunState, ngrams: Ragged | None, backend: Backend, thread_count: int) -> None:
        self._state, self._ngrams, self._backend, self._thread_count = state, ngrams, backend, thread_count
        if state.settings.spelling:
            self._spelling_index = start_in_background(build_spelling_index, state.vocabulary.words)
            self._compilation = start_in_background(spelling.compile_kernels, backend)

    def build_model(self, weights: Weights, path: Path | None) -> Model:
        """Return the finished model, given its final `weights` on the host and the `path` at which it will be saved."""
        state, spelling_index = self._state, None
        if state.settings.spelling:
            self._compilation.result()
            spelling_index = self._spelling_index.result()
        release_freed_memory()  # memory usage peaks here
        vectors = word_vectors.compute_vectors(
            state.settings, weights, state.vocabulary, self._ngrams, self._thread_count, self._backend, spelling_index
        )
        state.record.vectors_edited = False  # it is None after resuming a checkpoint of format version 1 or 2
        model = Model(
            state.settings, state.vocabulary, weights, state.record, state.subwords, path, stored_vectors=vectors
        )
        return state.warm_start.rescale_vectors(model) if state.warm_start else model

"""The forward and backward pass of the model: window -> embedding -> context -> head."""

import math
from functools import cached_property

import numpy as np

from cbow_gpu.nn import embedding, parameters
from cbow_gpu.nn.contexts import CONTEXTS
from cbow_gpu.nn.gradient import Gradient, Weights
from cbow_gpu.nn.heads import HEADS
from cbow_gpu.nn.windows import Batch, Windows
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.settings.schema import Settings

HALF_STD_UPDATES = 600  # Wikipedia scores slightly higher with a lower value, and smaller corpora with a higher one
UNIFORM_WIDTH = math.sqrt(12)  # of a uniform distribution with a standard deviation of 1


class Network:
    """The layers of a model. It stores no weights: each method takes them as an argument."""

    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        counts: np.ndarray,
        ngrams: Ragged | None = None,
        target_counts: np.ndarray | None = None,
    ) -> None:
        """Build the layers that `settings` specifies on `backend`, for words with `counts` (V,).

        `ngrams` lists each word's subword rows, if any. `target_counts` (T,) are the counts of the targets; if it is
        None, the targets are the words.
        """
        self.backend, self.settings, self.counts, self.ngrams = backend, settings, counts, ngrams
        self.exact = settings.gradient == "exact"
        self.windows = Windows(backend, settings, counts)
        self.embedding = embedding.BagEmbedding(backend, ngrams, self.exact)
        self.context = CONTEXTS[settings.context]
        self.head = HEADS[settings.head](backend, settings, counts if target_counts is None else target_counts)
        self._target_counts = target_counts

    @cached_property
    def token_frequency(self) -> np.ndarray:
        """Each word's relative frequency (V,) after subsampling."""
        kept_counts = self.counts * self.windows.keep_probabilities
        return kept_counts / kept_counts.sum()

    @cached_property
    def target_frequency(self) -> np.ndarray:
        """Each target's relative frequency (T,) among the examples."""
        counts = self._target_counts
        return self.token_frequency if counts is None else counts / counts.sum()

    @cached_property
    def tables(self) -> dict[str, parameters.ParameterSpec]:
        output_frequency = self.head.compute_update_frequency(self.target_frequency)
        return parameters.describe_tables(self.settings, self.token_frequency, output_frequency, self.ngrams)

    @cached_property
    def _device_log_keep_probabilities(self) -> Array:
        """The log of each word's probability (V,) of being kept by subsampling, uploaded on first use."""
        return self.backend.to_device(np.log(self.windows.keep_probabilities))

    @property
    def floats_per_example(self) -> int:
        """The approximate number of floats that the forward pass gathers or computes per example."""
        settings = self.settings
        rows_per_word = 1 + len(self.ngrams.values) // len(self.counts) if self.ngrams else 1
        context = settings.dim * rows_per_word * (1 if settings.window_kind == "skip-gram" else settings.slot_count)
        return context + self.head.count_floats(self.tables["outputs"].width)

    def initialize_weights(self) -> Weights:
        """Return the initial weights. They are drawn on the host, so that they are identical for every device."""
        settings, tables, generator = self.settings, self.tables, np.random.default_rng(self.settings.seed)
        if settings.output_std:
            weights = {"outputs": self._draw_outputs(generator)}
        else:
            weights = {name: self._draw_inputs(generator, name) for name in self.embedding.table_names}
            weights |= self.head.initialize_weights(generator, tables["outputs"].width)
        return weights | {name: np.zeros(tables[name].shape, np.float32) for name in tables if name not in weights}

    def _draw_inputs(self, generator: np.random.Generator, name: str) -> np.ndarray:
        """Draw the table `name` from `generator`.

        It is uniform in (-1 / dim, 1 / dim) as in word2vec, or in (-1, 1) for other models.
        """
        settings, inputs = self.settings, generator.random(self.tables[name].shape, np.float32)
        inputs -= 0.5
        inputs *= 2 / settings.dim if self.head.sums_gradients and settings.train_embeddings else 2
        return inputs

    def _draw_outputs(self, generator: np.random.Generator) -> np.ndarray:
        """Draw uniform output rows from `generator`, with standard deviation `output_std` * n / (n + HALF_STD_UPDATES).

        While both tables are near 0, so are their gradients. Random output rows avoid that plateau. A word that is the
        target only a few times, n, could not overwrite a random row, so its row is initialised near 0, like the inputs.
        """
        updates = self.target_frequency * (self.counts @ self.windows.keep_probabilities) * self.settings.epochs
        widths = UNIFORM_WIDTH * self.settings.output_std * updates / (updates + HALF_STD_UPDATES)
        outputs = generator.random(self.tables["outputs"].shape, np.float32)
        outputs -= 0.5
        outputs *= widths.astype(np.float32)[:, None]
        return outputs

    def compute_gradients(self, weights: Weights, batch: Batch) -> tuple[Array, list[Gradient]]:
        """Return the summed loss of `batch`, and its gradient for each trainable table of `weights`."""
        vectors, embedding_backward = self.embedding.forward(weights, batch.words.ravel())
        hidden, context_backward = self.context(
            weights, vectors.reshape(*batch.words.shape, -1), batch.present, self.exact
        )
        loss, d_hidden, gradients = self.head.score_batch(weights, hidden, batch.targets, batch.counters)
        d_vectors, context_gradients = context_backward(d_hidden)
        if self.settings.train_embeddings:
            gradients += embedding_backward(d_vectors.reshape(-1, self.settings.dim))
        return loss, gradients + context_gradients

    def compute_hidden(self, weights: Weights, batch: Batch) -> Array:
        vectors, _ = self.embedding.forward(weights, batch.words.ravel())
        return self.context(weights, vectors.reshape(*batch.words.shape, -1), batch.present, self.exact)[0]

    def compute_log_probabilities(self, weights: Weights, batch: Batch) -> Array:
        """Return the log probabilities (B, V) for `batch` under `weights`, corrected for frequent-word subsampling."""
        xp, logits = self.backend.xp, self.head.compute_logits(weights, self.compute_hidden(weights, batch))
        if self.settings.sample and self._target_counts is None:
            logits -= self._device_log_keep_probabilities.astype(logits.dtype)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= xp.log(xp.exp(logits).sum(axis=1, keepdims=True))
        return logits

    def estimate_initial_loss(self) -> float:
        """Estimate the maximum loss of an example before training."""
        return self.head.estimate_initial_loss(self.tables["outputs"].width)

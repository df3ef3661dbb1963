"""Warm starts: transferring settings and weights from a source model or vector file, and limiting their drift."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cbow_gpu.corpus import key_conventions
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.engines.base import Engine
from cbow_gpu.model import container, loading
from cbow_gpu.model.model import Model
from cbow_gpu.nn.gradient import Weights
from cbow_gpu.nn.network import Network
from cbow_gpu.nn.parameters import describe_tables
from cbow_gpu.postprocessing.projection import project_new_vectors
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.settings import inheritance
from cbow_gpu.settings.schema import Options, Settings
from cbow_gpu.vectors.search import compute_median_norm

# Tuned on two halves of Wikipedia: at 1, training on the second half causes more forgetting of the first.
UPDATE_FRACTION_EXPONENT = 1.5
TYPICAL_INPUT_NORM = 4  # of a trained input row; the learning rate is tuned for this scale
HEAD_TOKENS, MAX_HEAD_EPOCHS = 10_000_000, 10  # the budget for fitting a new head while the old rows are frozen


class WarmStart:
    """The source model or vector file of `start_from`, and the steps that transfer it to a new run."""

    def __init__(self, path: Path) -> None:
        source = loading.load(path)
        self.model = source if isinstance(source, Model) else None
        if self.model and self.model.is_edited:
            raise OptionError(f"The vectors in {path} were edited after training. Export them to use --start-from.")
        self.source_vectors = source.vectors.read_only
        if isinstance(source, loading.VectorFile):
            words = source.vocabulary.words
            self.vocabulary = Vocabulary(words, source.vectors.estimated_counts, key_conventions.detect_phrases(words))
            self.weights = {"inputs": self.source_vectors}
        else:
            self.vocabulary, self.weights = source.vocabulary, source.weights
        self.buckets = self.model.subwords.buckets if self.model and self.model.subwords else None
        self.fingerprint = container.compute_checksum(self.weights["inputs"])
        self._table_choice = self.model.settings.vectors if self.model else "input"
        self._scale = 1.0  # the ratio of the source vectors' norm to the trained rows' norm

    def get_inherited_options(self, user_options: Options) -> Options:
        if self.model:
            return inheritance.inherit_from_model(self.model.settings, self.model.record.setting_origins, user_options)
        has_case, has_phrases = key_conventions.has_cased_keys(self.vocabulary.words), bool(self.vocabulary.phrases)
        return inheritance.inherit_from_vectors(self.source_vectors.shape[1], has_case, has_phrases, user_options)

    def check_freeze(self, settings: Settings) -> None:
        """Raise OptionError if `settings.freeze` is set but `settings` computes the vectors from other tables.

        `settings.vectors` must match the source's and, unless it is "input", so must `settings.head`.
        """
        vectors, head = self._table_choice, self.model.settings.head if self.model else settings.head
        if settings.freeze and (settings.vectors != vectors or (vectors != "input" and settings.head != head)):
            raise OptionError(
                f"--freeze requires the source's --vectors {vectors} and --head {head}, "
                f"got --vectors {settings.vectors} and --head {settings.head}."
            )

    def transfer_weights(self, network: Network, weights: Weights, vocabulary: Vocabulary) -> None:
        """Copy the source's rows into the leading rows of `weights`, and scale their learning rates in `network`.

        A row's scale is (updates from the new corpus / updates from all corpora) ** UPDATE_FRACTION_EXPONENT, with the
        updates estimated from the counts in `vocabulary`.
        """
        settings = network.settings
        new_specs, total_specs = (
            describe_tables(settings, counts, counts, network.ngrams)
            for counts in (vocabulary.counts, vocabulary.total_counts)
        )
        for name, rows in self._get_transferable_tables(network).items():
            weights[name][: len(rows)] = rows
            update_fraction = (new_specs[name].update_frequency / np.maximum(total_specs[name].update_frequency, 1))[
                : len(rows)
            ]
            network.tables[name].lr_scale[: len(rows)] *= (
                0 if settings.freeze else update_fraction**UPDATE_FRACTION_EXPONENT
            )
        old_inputs = weights["inputs"][: len(self.vocabulary)]
        if not self.model and network.head.sums_gradients:
            old_inputs *= _round_to_power_of_two(TYPICAL_INPUT_NORM / compute_median_norm(old_inputs))
        if settings.vectors == self._table_choice == "input" and not settings.subwords:
            self._scale = _round_to_power_of_two(
                compute_median_norm(self.source_vectors) / compute_median_norm(old_inputs)
            )

    def fit_head(
        self, network: Network, weights: Weights, create_engine: Callable[[Network, Weights], Engine]
    ) -> Weights:
        """Return `weights` with a new head trained, on an engine from `create_engine`, while the old rows are frozen.

        `network` supplies the settings and word counts. An untrained head would backpropagate meaningless gradients to
        those rows. A transferred head needs no fitting.
        """
        settings, token_count = network.settings, int(network.counts.sum())
        if "outputs" in self._get_transferable_tables(network) or not settings.train_embeddings:
            return weights
        epochs = min(math.ceil(HEAD_TOKENS / token_count), MAX_HEAD_EPOCHS, settings.epochs)
        frozen_network = Network(network.backend, replace(settings, epochs=epochs), network.counts, network.ngrams)
        for name, rows in self._get_transferable_tables(network).items():
            frozen_network.tables[name].lr_scale[: len(rows)] = 0
        engine = create_engine(frozen_network, weights)
        blocks = range(math.ceil(engine.block_count * min(1, HEAD_TOKENS / token_count)))
        for epoch in range(epochs):
            for start in blocks[:: engine.blocks_per_step]:
                engine.train_blocks(epoch, blocks[start : start + engine.blocks_per_step])
        return engine.finalize_weights()

    def rescale_vectors(self, model: Model) -> Model:
        """Return a copy of `model` whose old and new vectors all have the scale of the source vectors."""
        assert model.stored_vectors is not None
        matrix, old_word_count = model.stored_vectors * np.float32(self._scale), len(self.vocabulary)
        old, new = matrix[:old_word_count], matrix[old_word_count:]
        if model.settings.freeze:
            old[:] = self.source_vectors
        if len(new) and not self.model and model.settings.has_word_outputs:
            new[:] = project_new_vectors(old, new, model.weights["outputs"], model.vocabulary.counts[:old_word_count])
        if len(new):
            new *= compute_median_norm(old) / compute_median_norm(new)
        return replace(model, stored_vectors=matrix)

    def _get_transferable_tables(self, network: Network) -> Weights:
        """Return the source's tables whose width and defining settings are unchanged in `network`."""
        old_settings = self.model.settings if self.model else None

        def is_transferable(name: str) -> bool:
            spec = network.tables.get(name)
            if not spec or spec.depends_on is None or spec.width != self.weights[name].shape[1]:
                return False
            return all(getattr(network.settings, option) == getattr(old_settings, option) for option in spec.depends_on)

        return {name: rows for name, rows in self.weights.items() if is_transferable(name)}


def _round_to_power_of_two(ratio: float) -> float:
    """Return the power of two nearest to `ratio`. Scaling by it is exactly reversible in floating point."""
    return 2.0 ** round(math.log2(ratio))

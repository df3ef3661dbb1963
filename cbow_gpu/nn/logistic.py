"""Negative sampling and hierarchical softmax, which share the logistic loss and differ in how they select rows."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from cbow_gpu.nn import huffman, rng
from cbow_gpu.nn.gradient import Gradient, HeadResult, Weights
from cbow_gpu.nn.head import Head
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.settings.schema import Settings

TYPICAL_PATH_LENGTH = 12  # of a word of English text, in a Huffman tree


class LogisticHead(Head):
    """A head with loss = -sum_k ln sigmoid(s_k w_k . h), over K = `score_count` rows w_k of `outputs`, signs s_k."""

    sums_gradients = has_fused_kernel = True

    @abstractmethod
    def select_output_rows(self, targets: Array, counters: Array) -> tuple[Array, Array]:
        """Return the row indices (B, K) int32 and the signs (B, K) int8 for `targets`. `counters` seed the RNG.

        A sign is 1 to increase the score, -1 to decrease it, and 0 to skip the row.
        """

    def count_floats(self, hidden_size: int) -> int:
        return self.score_count * hidden_size

    def estimate_initial_loss(self, hidden_size: int) -> float:
        return self.score_count * math.log(2)

    def initialize_weights(self, generator: np.random.Generator, hidden_size: int) -> Weights:
        return {"outputs": np.zeros((self.row_count, hidden_size), np.float32)}

    def score_batch(self, weights: Weights, hidden: Array, targets: Array, counters: Array) -> HeadResult:
        rows, signs = self.select_output_rows(targets, counters)
        outputs = weights["outputs"][rows]  # (B, K, H)
        margins = signs * (outputs @ hidden[:, :, None])[:, :, 0]
        losses = self.xp.logaddexp(0, -margins)
        d_scores = signs * self.xp.expm1(-losses)  # s (sigmoid(margin) - 1)
        d_hidden = (d_scores[:, None, :] @ outputs)[:, 0]
        d_outputs = (d_scores[:, :, None] * hidden[:, None, :]).reshape(-1, hidden.shape[1])
        loss = (losses * (signs != 0)).sum(dtype=np.float64)
        return HeadResult(loss, d_hidden, [Gradient("outputs", rows.ravel(), d_outputs)])


class NegativeSampling(LogisticHead):
    """A head that increases the target's score and decreases those of noise words, drawn by count ** ns_exponent."""

    def __init__(self, backend: Backend, settings: Settings, counts: np.ndarray) -> None:
        super().__init__(backend, settings, counts)
        self.log_noise = settings.ns_exponent * np.log(np.maximum(counts, 1))
        log_weights = np.where(counts > 0, self.log_noise, -np.inf)
        self.noise_distribution = np.exp(log_weights - log_weights.max())
        self.noise_distribution /= self.noise_distribution.sum()
        self.alias = backend.to_device(rng.build_alias_table(self.noise_distribution))

    @cached_property
    def _device_log_noise(self) -> Array:
        """`log_noise` on the device. It is uploaded on first use, since only `compute_logits` reads it."""
        return self.backend.to_device(self.log_noise)

    def select_output_rows(self, targets: Array, counters: Array) -> tuple[Array, Array]:
        xp, targets = self.xp, targets[:, None].astype(np.int32)
        noise_indices = xp.arange(self.score_count - 1, dtype=np.uint64)
        noise = rng.draw_noise_word(counters[:, None], noise_indices, self.alias).astype(np.int32)
        signs = [xp.ones(targets.shape, np.int8), -(noise != targets).astype(np.int8)]
        return xp.concatenate([targets, noise], axis=1), xp.concatenate(signs, axis=1)

    def compute_logits(self, weights: Weights, hidden: Array) -> Array:
        """Return the logits (B, V) for `hidden`: its scores against `weights["outputs"]`, plus ln noise(word).

        A trained score is ln p(word | context) - ln noise(word) + const.
        """
        logits = hidden @ weights["outputs"].T
        logits += self._device_log_noise.astype(hidden.dtype)
        return logits

    def compute_update_frequency(self, target_frequency: np.ndarray) -> np.ndarray:
        return target_frequency + (self.score_count - 1) * self.noise_distribution


class HierarchicalSoftmax(LogisticHead):
    """A head whose rows are the internal nodes on the target's Huffman path, and whose signs are its code."""

    has_target_rows = False

    def __init__(self, backend: Backend, settings: Settings, counts: np.ndarray) -> None:
        super().__init__(backend, settings, counts)
        self.tree = huffman.HuffmanTree(counts)
        self.paths, self.codes = map(backend.to_device, self.tree.compute_paths())
        self.row_count, self.score_count = len(counts) - 1, self.paths.shape[1]

    @cached_property
    def _device_levels(self) -> list[tuple[Array, ...]]:
        """The nodes (N,), parents (N,) and codes (N, 1) of each tree level, uploaded on first use."""
        return [
            tuple(map(self.backend.to_device, (nodes, self.tree.parents[nodes], self.tree.codes[nodes, None])))
            for nodes in self.tree.compute_levels()
        ]

    @staticmethod
    def estimate_rows_per_example(settings: Settings, target_count: int) -> int:
        return TYPICAL_PATH_LENGTH

    def select_output_rows(self, targets: Array, counters: Array) -> tuple[Array, Array]:
        return self.paths[targets], self.codes[targets]

    def compute_logits(self, weights: Weights, hidden: Array) -> Array:
        """Return ln p(word | `hidden`) under `weights`, of shape (B, V), accumulated from the root level by level."""
        xp, scores = self.xp, weights["outputs"] @ hidden.T
        log_p = xp.zeros((2 * self.row_count + 1, len(hidden)), hidden.dtype)
        for nodes, parents, codes in self._device_levels:
            log_p[nodes] = log_p[parents] - xp.logaddexp(0, -codes * scores[parents])
        return log_p[self.row_count :].T

    def compute_update_frequency(self, target_frequency: np.ndarray) -> np.ndarray:
        node_frequency = np.append(np.zeros(self.row_count), target_frequency)
        for level in reversed(self.tree.compute_levels()):
            np.add.at(node_frequency, self.tree.parents[level], node_frequency[level])
        return node_frequency[: self.row_count]

"""The full and the sampled softmax. A batch's gradient is that of its mean loss."""

import math

import numpy as np

from cbow_gpu.nn import rng
from cbow_gpu.nn.gradient import Gradient, HeadResult, Weights
from cbow_gpu.nn.head import Head
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.settings.schema import Settings


def compute_cross_entropy(backend: Backend, logits: Array, targets: Array) -> Array:
    """Return the sum of -ln softmax(`logits`)[`targets`], computed on `backend`.

    `logits` (B, N) is overwritten with the gradient, p - onehot.
    """
    xp, target_index = backend.xp, (backend.xp.arange(len(logits)), targets)
    logits -= logits.max(axis=1, keepdims=True)
    true_logits = logits[target_index]
    totals = xp.exp(logits, out=logits).sum(axis=1)
    logits *= 1 / totals[:, None]
    logits[target_index] -= 1
    return (xp.log(totals) - true_logits).sum(dtype=np.float64)


class SoftmaxHead(Head):
    """A head whose loss is the cross entropy of `score_count` logits."""

    def count_floats(self, hidden_size: int) -> int:
        return self.score_count + hidden_size

    def estimate_initial_loss(self, hidden_size: int) -> float:
        return math.log(self.row_count) + math.sqrt(hidden_size)


class Softmax(SoftmaxHead):
    """The full softmax: p = softmax(W h), where W is `outputs` (V, H)."""

    def __init__(self, backend: Backend, settings: Settings, counts: np.ndarray) -> None:
        super().__init__(backend, settings, counts)
        self.score_count = self.row_count

    @staticmethod
    def estimate_rows_per_example(settings: Settings, target_count: int) -> int:
        return target_count

    def initialize_weights(self, generator: np.random.Generator, hidden_size: int) -> Weights:
        return {"outputs": generator.uniform(-1, 1, (self.row_count, hidden_size)).astype(np.float32)}

    def compute_logits(self, weights: Weights, hidden: Array) -> Array:
        return hidden @ weights["outputs"].T

    def score_batch(self, weights: Weights, hidden: Array, targets: Array, counters: Array) -> HeadResult:
        d_logits = self.compute_logits(weights, hidden)
        loss = compute_cross_entropy(self.backend, d_logits, targets)
        d_outputs = d_logits.T @ (hidden / len(hidden))
        return HeadResult(loss, d_logits @ weights["outputs"] / len(hidden), [Gradient("outputs", None, d_outputs)])

    def score_sequentially(self, weights: Weights, hidden: Array, targets: Array, lr: float) -> tuple[Array, Gradient]:
        """Return the loss and summed gradient of per-example SGD on `hidden` and `targets`, if only W is trained.

        W is `weights["outputs"]`, and `lr` the learning rate. Example j changes W by -lr g_j h_j', and so a later
        example's logits by -lr (h_i . h_j) g_j. Applying that correction instead of the update takes only two passes
        over W for the whole batch.
        """
        d_logits = self.compute_logits(weights, hidden)
        corrections = self.xp.eye(len(hidden), dtype=hidden.dtype) - lr * self.xp.tril(hidden @ hidden.T, -1)
        loss = 0.0
        for i in range(len(hidden)):
            d_logits[i] = corrections[i, : i + 1] @ d_logits[: i + 1]
            loss += compute_cross_entropy(self.backend, d_logits[i : i + 1], targets[i : i + 1])
        return loss, Gradient("outputs", None, d_logits.T @ hidden)

    def compute_update_frequency(self, target_frequency: np.ndarray) -> np.ndarray:
        return np.ones(self.row_count)


class SampledSoftmax(SoftmaxHead):
    """A softmax over the target and S words that the batch shares, as TensorFlow's `sampled_softmax_loss`."""

    has_biases = True

    def __init__(self, backend: Backend, settings: Settings, counts: np.ndarray) -> None:
        super().__init__(backend, settings, counts)
        self.sample_count = settings.negatives
        self.probabilities = np.log1p(1 / np.arange(1, self.row_count + 1)) / np.log(self.row_count + 1)  # P(k)
        self._device_probabilities = backend.to_device(self.probabilities)

    def initialize_weights(self, generator: np.random.Generator, hidden_size: int) -> Weights:
        outputs = generator.standard_normal((self.row_count, hidden_size), np.float32)
        while (is_outlier := np.abs(outputs) > 2).any():
            outputs[is_outlier] = generator.standard_normal(is_outlier.sum())
        return {"outputs": outputs / np.float32(hidden_size**0.5), "biases": np.zeros((self.row_count, 1), np.float32)}

    def compute_logits(self, weights: Weights, hidden: Array) -> Array:
        return hidden @ weights["outputs"].T + weights["biases"].T

    def draw_samples(self, counter: np.ndarray) -> tuple[np.ndarray, int]:
        """Return S distinct words sampled from P with the seed `counter`, and the number of draws T required."""
        draw_count = 3 * self.sample_count
        while True:
            uniform = rng.generate_bits(counter, rng.NOISE_STREAM + np.arange(draw_count, dtype=np.uint64)) / 2.0**64
            words = np.minimum(np.expm1(uniform * np.log(self.row_count + 1)), self.row_count - 1).astype(np.int32)
            distinct = list(dict.fromkeys(drawn := words.tolist()))[: self.sample_count]
            if len(distinct) == self.sample_count:
                return np.array(distinct, np.int32), drawn.index(distinct[-1]) + 1
            draw_count *= 2

    def score_batch(self, weights: Weights, hidden: Array, targets: Array, counters: Array) -> HeadResult:
        xp, batch_size = self.xp, len(hidden)
        samples, draw_count = self.draw_samples(self.backend.to_host(counters[:1]))
        rows = xp.concatenate([targets, xp.asarray(samples)])
        p = self._device_probabilities[rows]
        # Q, the expected number of occurrences of each row among the samples
        expected = draw_count * p if draw_count == self.sample_count else -xp.expm1(draw_count * xp.log1p(-p))
        outputs, offsets = weights["outputs"][rows], weights["biases"][rows, 0] - xp.log(expected)

        d_logits = xp.empty((batch_size, self.score_count), hidden.dtype)  # the target's, then the samples'
        d_logits[:, 0] = xp.einsum("bh,bh->b", hidden, outputs[:batch_size]) + offsets[:batch_size]
        is_accidental_hit = targets[:, None] == rows[batch_size:]
        d_logits[:, 1:] = xp.where(
            is_accidental_hit, -np.inf, hidden @ outputs[batch_size:].T + offsets[batch_size:].astype(hidden.dtype)
        )
        loss = compute_cross_entropy(self.backend, d_logits, 0)

        d_logits /= batch_size
        d_true, d_samples = d_logits[:, :1], d_logits[:, 1:]
        d_outputs = xp.concatenate([d_true * hidden, d_samples.T @ hidden])
        d_biases = xp.concatenate([d_true, d_samples.sum(axis=0)[:, None]])
        d_hidden = d_true * outputs[:batch_size] + d_samples @ outputs[batch_size:]
        return HeadResult(loss, d_hidden, [Gradient("outputs", rows, d_outputs), Gradient("biases", rows, d_biases)])

    def compute_update_frequency(self, target_frequency: np.ndarray) -> np.ndarray:
        return target_frequency + np.minimum(1, self.sample_count * self.probabilities)

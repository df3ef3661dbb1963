"""The training schedule: the order of the corpus's blocks in each epoch, and the learning rate of each block."""

import math

import numpy as np

from cbow_gpu.corpus.corpus import Corpus
from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.engines import limits
from cbow_gpu.nn import rng
from cbow_gpu.nn.heads import HEADS
from cbow_gpu.nn.windows import Blocks, compute_keep_probabilities, compute_mean_window_size
from cbow_gpu.runtime.backend import Array
from cbow_gpu.settings.schema import Settings

FINAL_LR_FRACTION = 1e-4  # of the initial learning rate, under the linear schedule, as in word2vec
TYPICAL_NGRAM_COUNT = 16  # rows of a word in English text, with subwords
EXTRA_MARGIN_WORDS = 12  # expected in a margin after subsampling, beyond 2 * window: it is then rarely too short
MIN_KEPT_FRACTION = 0.01  # of the tokens: under heavier subsampling, margins grow no wider


def estimate_work_per_token(settings: Settings, vocabulary_size: int) -> float:
    """Estimate the number of weights that one token's examples update, for `settings` and `vocabulary_size`."""
    output_rows = HEADS[settings.head].estimate_rows_per_example(settings, vocabulary_size)
    window_size, input_rows = compute_mean_window_size(settings), TYPICAL_NGRAM_COUNT if settings.subwords else 1
    if settings.window_kind == "skip-gram":
        return settings.dim * window_size * (input_rows + output_rows)
    return settings.dim * (
        window_size * input_rows + output_rows * (settings.slot_count if settings.context == "concat" else 1)
    )


class Schedule:
    """The block order and learning rates. They depend only on `corpus`, `settings` and `rank`, not on the engine."""

    def __init__(self, corpus: Corpus, settings: Settings, rank: int = 0) -> None:
        self.ids, self.settings, self.rank = corpus.ids, settings, rank
        counts = corpus.vocabulary.counts
        self.work_per_token = estimate_work_per_token(settings, len(counts))
        self.kept_fraction = (compute_keep_probabilities(counts, settings.sample) * counts).sum() / max(counts.sum(), 1)
        pair_count = compute_mean_window_size(settings) if settings.window_kind == "skip-gram" else 1
        self.examples_per_token = self.kept_fraction / settings.stride * pair_count

        self.block_size = self._choose_block_size()
        self.margin = 1 + int(min(self._estimate_margin(), corpus.max_line_length))  # the 1 is for a BREAK
        self.block_width = self.block_size + 2 * self.margin
        self.block_count = -(-len(self.ids) // self.block_size)
        self._cached_order = -1, np.zeros(0, int)

    def compute_lr(self, epoch: float, completed_blocks: Array) -> Array:
        """Return the learning rate after `completed_blocks` blocks of `epoch`."""
        if self.settings.schedule == "constant":
            return self.settings.lr + np.zeros_like(completed_blocks)
        progress = (epoch + completed_blocks / max(self.block_count, 1)) / self.settings.epochs
        return self.settings.lr * (1 - (1 - FINAL_LR_FRACTION) * progress)

    def locate_blocks(self, epoch: int, blocks: range) -> Blocks:
        """Return the positions and learning rates of the range `blocks` of `epoch`, without reading their ids."""
        key, indices = rng.compute_epoch_key(self.settings.seed, epoch, self.rank), np.arange(blocks.start, blocks.stop)
        starts = self._get_block_order(epoch, key)[indices] * self.block_size - self.margin
        return Blocks(
            np.zeros(0, np.int32), starts, self.compute_lr(epoch, indices).astype(np.float32), key, self.margin
        )

    def read_blocks(self, epoch: int, blocks: range) -> Blocks:
        located = self.locate_blocks(epoch, blocks)
        ids = self.ids.read_slices(located.starts, self.block_width)
        ids[:, 0] = ids[:, -1] = BREAK
        return located._replace(ids=ids)

    def _get_block_order(self, epoch: int, key: np.uint64) -> np.ndarray:
        """Return the block indices of `epoch`, shuffled by `key`. Softmax heads use the corpus order.

        Shuffling keeps any one topic from occupying all workers at once or dominating the final updates.
        """
        cached_epoch, order = self._cached_order
        if cached_epoch != epoch:
            order = np.arange(self.block_count)
            if HEADS[self.settings.head].sums_gradients:
                order = np.argsort(rng.generate_bits(order.astype(np.uint64) + key, rng.ORDER_STREAM))
            self._cached_order = epoch, order
        return order

    def _choose_block_size(self) -> int:
        """Return the targets per block. A checkpoint counts progress in blocks, so this is part of the file format."""
        if HEADS[self.settings.head].sums_gradients:
            size = min(limits.BLOCK_WORK / self.work_per_token, len(self.ids) / limits.MIN_BLOCK_COUNT)
            min_size, max_size = limits.MIN_BLOCK_SIZE, limits.MAX_BLOCK_SIZE
        else:
            size = limits.SOFTMAX_BLOCK_WORK / self.work_per_token
            min_size, max_size = limits.MIN_SOFTMAX_BLOCK_SIZE, limits.MAX_SOFTMAX_BLOCK_SIZE
        return 1 << int(math.log2(max(min(size, max_size), min_size)))  # rounded down to a power of two

    def _estimate_margin(self) -> float:
        """Return the number of tokens required for `settings.window` words to remain after subsampling."""
        if self.kept_fraction >= 1:
            return self.settings.window
        return (2 * self.settings.window + EXTRA_MARGIN_WORDS) / max(self.kept_fraction, MIN_KEPT_FRACTION)

"""Generation of examples from blocks of word ids. An example is a target word and the context that predicts it.

A window has `window` slots before its centre and as many after it. An example's context is a range
of slots, which describes every kind of window: a range of one is a skip-gram pair.

Examples form groups, which share a radius and their noise words. A block's targets are split into as many contiguous
segments as a group has members, and group j is the j-th target of each segment, so the members are far apart in the
text. Adjacent targets would have nearly the same hidden vector, and sharing noise words among them reduces quality.
"""

import math
from typing import NamedTuple

import numpy as np

from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.nn import rng
from cbow_gpu.nn.heads import HEADS
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.settings.schema import Settings

GROUP_SIZE = 4  # examples that share their noise words


class Blocks(NamedTuple):
    """N contiguous segments of the corpus. Their margins provide only context, and end in a BREAK."""

    ids: Array  # (N, margin + block_size + margin) int32
    starts: Array  # (N,) int64, the position of each row's first column
    rates: Array  # (N,) float32, the learning rate
    key: np.uint64
    margin: int

    def to_device(self, backend: Backend) -> "Blocks":
        """Return these blocks with their arrays on the device of `backend`."""
        ids, starts, rates = map(backend.to_device, (self.ids, self.starts, self.rates))
        return self._replace(ids=ids, starts=starts, rates=rates)


class Examples(NamedTuple):
    tokens: Array  # (T,) int32, the ids that subsampling kept
    centres: Array  # (B,) int32, the target's index in `tokens`
    first: Array  # (B,) int32, the context is slots first..last - 1
    last: Array  # (B,) int32
    counters: Array  # (B,) uint64, the same for the members of a group, which are adjacent
    rates: Array  # (B,) float32


class Batch(NamedTuple):
    words: Array  # (B, C), the word in each slot, or 0
    present: Array  # (B, C) bool; or, for inference, each slot's weight in the mean
    targets: Array  # (B,)
    counters: Array  # (B,)


def compute_slot_offset(slot: Array, window: int) -> Array:
    """Return the signed distance of `slot` from the centre, which has `window` slots before it."""
    return slot - window + (slot >= window)


def compute_keep_probabilities(counts: np.ndarray, sample: float) -> np.ndarray:
    """Return each word's probability of being kept by subsampling, min(1, sqrt(t/f) + t/f).

    f is the word's relative frequency in `counts`, and t the threshold `sample`.
    """
    if sample == 0:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return np.minimum(1, np.sqrt(ratio) + ratio)


def compute_mean_window_size(settings: Settings) -> float:
    """Return the mean number of context words in a window under `settings`, ignoring line boundaries."""
    radius = (settings.window + 1) / 2 if settings.radius == "random" else settings.window
    return radius * (2 if settings.window_kind != "before" and settings.radius != "line" else 1)


def compute_context_size(settings: Settings) -> float:
    return 1 if settings.window_kind == "skip-gram" else compute_mean_window_size(settings)


def compute_group_size(settings: Settings) -> int:
    """Return the examples per group, a divisor of `settings.batch_size`. It is 1 for the sequential softmax heads."""
    return math.gcd(GROUP_SIZE, settings.batch_size or GROUP_SIZE) if HEADS[settings.head].sums_gradients else 1


def compute_stride_phase(settings: Settings) -> int:
    """Return the targets' position modulo `settings.stride`, such that a full window precedes the first target."""
    return settings.window % settings.stride if settings.window_kind == "before" else 0


class Windows:
    def __init__(self, backend: Backend, settings: Settings, counts: np.ndarray) -> None:
        self.xp, self.settings = backend.xp, settings
        self.keep_probabilities = compute_keep_probabilities(counts, settings.sample)
        # BREAK indexes the appended threshold, so it is always kept.
        self.thresholds = backend.to_device(rng.compute_thresholds(np.append(self.keep_probabilities, 1)))

    def generate_examples(self, blocks: Blocks) -> Examples:
        """Return the examples of `blocks`, in the order in which a single worker trains them."""
        xp, settings, window = self.xp, self.settings, self.settings.window
        tokens, centres, block = self._subsample_ids(blocks)

        # A target needs `min_context` words between it and the BREAKs on either side.
        breaks = xp.flatnonzero(tokens == BREAK)
        next_break = xp.searchsorted(breaks, centres)
        before = xp.minimum(centres - breaks[next_break - 1] - 1, window)
        after = xp.minimum(breaks[next_break] - centres - 1, settings.slot_count - window)
        valid = xp.flatnonzero(before + after >= settings.min_context)
        centres, block, before, after = (array[valid] for array in (centres, block, before, after))

        group = self._assign_groups(block)
        counters = (blocks.starts[block] + group).astype(np.uint64) + blocks.key
        radius = (
            rng.draw_radius(counters, np.uint64(window)).astype(np.int64) if settings.radius == "random" else window
        )
        first, last = window - xp.minimum(radius, before), window + xp.minimum(radius, after)
        group_key = block * blocks.ids.shape[1] + group

        target = xp.arange(len(centres))  # each example's index in `centres`
        if settings.window_kind == "skip-gram":  # a group trains its members' first pairs, then their second, ...
            target, pair = xp.nonzero(xp.arange(settings.slot_count) < (last - first)[:, None])
            first = first[target] + pair
            last = first + 1
            counters = counters[target] + pair.astype(np.uint64) * rng.PAIR_INCREMENT
            group_key = group_key[target] * settings.slot_count + pair
        order = xp.argsort(group_key * len(centres) + target)
        centres, first, last = (array[order].astype(np.int32) for array in (centres[target], first, last))
        return Examples(tokens, centres, first, last, counters[order], blocks.rates[block[target[order]]])

    def _subsample_ids(self, blocks: Blocks) -> tuple[Array, Array, Array]:
        """Return the kept tokens (T,) of `blocks`, the candidate targets' indices (N,), and their blocks (N,)."""
        xp, width, ids = self.xp, blocks.ids.shape[1], blocks.ids.ravel()
        positions = (blocks.starts[:, None] + xp.arange(width)).ravel()
        kept = xp.flatnonzero(rng.is_kept(positions.astype(np.uint64) + blocks.key, self.thresholds[ids]))
        tokens, column = ids[kept], kept % width
        is_inside = (column >= blocks.margin) & (column < width - blocks.margin)
        is_on_stride = positions[kept] % self.settings.stride == compute_stride_phase(self.settings)
        centres = xp.flatnonzero(is_inside & is_on_stride & (tokens != BREAK))
        return tokens, centres, kept[centres] // width

    def _assign_groups(self, block_indices: Array) -> Array:
        """Return each target's group index within its block, given the targets' ascending `block_indices` (N,)."""
        start, stop = (self.xp.searchsorted(block_indices, block_indices, side) for side in ("left", "right"))
        segment_length = -((start - stop) // compute_group_size(self.settings))
        return (self.xp.arange(len(block_indices)) - start) % segment_length

    def build_batch(self, examples: Examples, indices: Array) -> Batch:
        """Return the `examples` at `indices` as a batch, with their context word ids gathered."""
        xp, first, last = self.xp, examples.first[indices, None], examples.last[indices, None]
        slots = first if self.settings.window_kind == "skip-gram" else xp.arange(self.settings.slot_count)
        present = (first <= slots) & (slots < last)
        centres = examples.centres[indices]
        words = examples.tokens[centres[:, None] + compute_slot_offset(slots, self.settings.window) * present] * present
        return Batch(words, present, examples.tokens[centres], examples.counters[indices])

"""Counter-based random numbers: every draw is a hash of (seed, epoch, position, stream).

There is no generator state, so every engine and device sees the same examples, in any order.
A counter is an epoch's key plus a position in the corpus. The functions that take one are plain uint64
arithmetic, which NumPy and CuPy run on arrays and Numba on scalars; the CUDA kernel reimplements them.
"""

import numpy as np

from cbow_gpu.runtime.backend import Array

# Noise word k uses the stream NOISE_STREAM + k.
SUBSAMPLING_STREAM, RADIUS_STREAM, ORDER_STREAM, NOISE_STREAM = map(np.uint64, range(4))
PAIR_INCREMENT = np.uint64(1 << 48)  # added to a counter for each further pair of a skip-gram window

_ONE, _27, _30, _31, _32, _LOW_MASK = map(np.uint64, (1, 27, 30, 31, 32, 2**32 - 1))
_A, _B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1B54A32D192ED03)
_C, _D = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def generate_bits(counter: Array, stream: Array) -> Array:
    """Return 64 random bits for `counter` and `stream`, using SplitMix64's finaliser."""
    z = counter * _A ^ (stream << _32 | stream)
    z = (z ^ z >> _30) * _C
    z = (z ^ z >> _27) * _D
    return z ^ z >> _31


def scale_bits_to_range(limit: Array, bits: Array) -> Array:
    """Map the high 32 of the random `bits` to a uniform integer in 0..`limit` - 1."""
    return (bits >> _32) * limit >> _32


def compute_epoch_key(seed: int, epoch: int, rank: int) -> np.uint64:
    return generate_bits(np.array([seed], np.uint64) * _B + np.uint64(epoch), np.uint64(rank))[0]


def is_kept(counter: Array, threshold: Array) -> Array:
    return generate_bits(counter, SUBSAMPLING_STREAM) >> _32 <= threshold


def draw_radius(counter: Array, window: Array) -> Array:
    """Return a uniform integer in 1..`window` for `counter`."""
    return _ONE + scale_bits_to_range(window, generate_bits(counter, RADIUS_STREAM))


def draw_noise_word(counter: Array, k: Array, alias_table: Array) -> Array:
    """Return noise word `k` for `counter`, sampled from `alias_table`, a result of `build_alias_table`."""
    bits = generate_bits(counter, NOISE_STREAM + k)
    word = scale_bits_to_range(np.uint64(len(alias_table)), bits)
    entry = alias_table[word]
    alias = entry >> _32
    return alias + (word - alias) * ((bits & _LOW_MASK) < (entry & _LOW_MASK))


def compute_thresholds(probabilities: np.ndarray) -> np.ndarray:
    return (probabilities.clip(0, 1) * (2**32 - 1)).astype(np.uint32)


def build_alias_table(probabilities: np.ndarray) -> np.ndarray:
    """Return the table of Walker's alias method for `probabilities`, with one uint64 per word.

    A draw below an entry's low 32 bits selects its word, and any other draw the alias in its high 32 bits.
    The cumulative deficits of the words below the mean probability are matched with the cumulative surpluses of the
    other words. A word that donates more than its surplus has the next donor as its alias.
    """
    scaled = probabilities * len(probabilities)
    is_large = scaled >= min(1, scaled.max())
    small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large)
    deficits, surpluses = np.append(0, np.cumsum(1 - scaled[small])), np.cumsum(scaled[large] - 1)
    alias = np.empty(len(scaled), np.uint64)
    alias[small] = large[np.searchsorted(surpluses, deficits[:-1], "right").clip(max=len(large) - 1)]
    alias[large] = np.append(large[1:], large[-1])
    scaled[large] = 1 - (deficits[np.searchsorted(deficits, surpluses).clip(max=len(small))] - surpluses)
    return alias << _32 | compute_thresholds(scaled)

"""Character n-grams of words, hashed into buckets as in fastText (Bojanowski et al. 2017)."""

from collections.abc import Sequence

import numpy as np

from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.settings.schema import Settings

MAX_WORD_LENGTH = 64  # characters; the remainder of a longer word produces no n-grams


def hash_ngrams(words: Sequence[Key], min_n: int, max_n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the word index (N,), ascending, and the hash (N,) of each n-gram of each `<word>` in `words`.

    n ranges from `min_n` to `max_n`. The hash is 32-bit FNV-1a over code points.
    """
    bracketed = [f"<{str(word)[:MAX_WORD_LENGTH]}>" for word in words]
    lengths = np.array([len(word) for word in bracketed])
    code_points = np.frombuffer(("".join(bracketed) + " " * max_n).encode("utf-32-le", "replace"), "<u4")
    word_indices = np.repeat(np.arange(len(bracketed)), lengths)
    remaining = np.cumsum(lengths)[word_indices] - np.arange(len(word_indices))  # characters up to the end of the word
    hashes = np.full((max_n + 1, len(word_indices)), 2166136261, np.uint32)  # [n, start]
    for n in range(max_n):
        hashes[n + 1] = (hashes[n] ^ code_points[n : n + len(word_indices)]) * np.uint32(16777619)
    is_valid = (np.arange(min_n, max_n + 1)[:, None] <= remaining).T  # [start, n - min_n]
    return np.repeat(word_indices, (remaining - min_n + 1).clip(0, max_n - min_n + 1)), hashes[min_n:].T[is_valid]


def _compute_buckets(words: Sequence[Key], settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    word_indices, hashes = hash_ngrams(words, settings.min_n, settings.max_n)
    return word_indices, (hashes % settings.buckets).astype(np.int32)


class SubwordIndex:
    """A lookup from a word to the rows of its n-grams. `buckets` (G,) is the hash bucket of each row."""

    def __init__(self, buckets: np.ndarray, settings: Settings) -> None:
        self.buckets, self.settings = buckets, settings
        self._rows = np.argsort(buckets).astype(np.int32)
        self._buckets = buckets[self._rows]

    @classmethod
    def from_vocabulary(
        cls, vocabulary: Vocabulary, settings: Settings, old_buckets: np.ndarray | None
    ) -> "SubwordIndex":
        """Assign rows to `old_buckets`, and then to the other buckets that `vocabulary` uses, most frequent first.

        `settings` supplies the n-gram lengths and the number of hash buckets.
        """
        word_indices, buckets = _compute_buckets(vocabulary.words, settings)
        used_buckets, inverse = np.unique(buckets, return_inverse=True)
        used_buckets = used_buckets[np.argsort(-np.bincount(inverse, vocabulary.counts[word_indices]), kind="stable")]
        if old_buckets is not None:
            used_buckets = np.append(old_buckets, used_buckets[~np.isin(used_buckets, old_buckets)])
        if not len(used_buckets):
            raise CbowError(
                f"No word is long enough for n-grams of --min-n {settings.min_n} characters. Lower --min-n."
            )
        return cls(used_buckets, settings)

    def find_rows(self, words: Sequence[Key]) -> Ragged:
        """Return the n-gram rows of each of `words`, omitting n-grams whose bucket has no row."""
        word_indices, buckets = _compute_buckets(words, self.settings)
        indices = np.searchsorted(self._buckets, buckets).clip(max=len(self._buckets) - 1)
        is_known = self._buckets[indices] == buckets
        return Ragged(np.searchsorted(word_indices[is_known], np.arange(len(words) + 1)), self._rows[indices[is_known]])

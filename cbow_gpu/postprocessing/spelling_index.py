"""An index between words and character n-grams. It depends only on the vocabulary, so it is built during training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbow_gpu.corpus.subwords import hash_ngrams
from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.ragged import Ragged

MIN_N, MAX_N = 4, 6  # characters, including the delimiters of <word>. With 3, cat and cab would share an n-gram
MAX_NGRAMS = 1 << 18  # enough for about 150,000 words. Each n-gram needs as much memory as a vector
HASH_BATCH_SIZE = 1 << 12  # words per batch, so that the temporary arrays fit in the CPU cache


class SpellingIndex(NamedTuple):
    """The n-grams that occur in two or more words, indexed in both directions."""

    words_by_ngram: Ragged
    ngrams_by_word: Ragged


def build_spelling_index(words: Sequence[Key]) -> SpellingIndex:
    """Index the n-grams of `words`. If there are more than MAX_NGRAMS, keep only those of the first words."""
    pairs = np.concatenate([_hash_batch(words, start) for start in range(0, len(words), HASH_BATCH_SIZE)])
    pairs.sort()
    pairs = pairs[_mark_run_starts(pairs)]  # a word may contain an n-gram twice
    starts = np.flatnonzero(_mark_run_starts(pairs >> 32))
    word_rows, sizes = pairs.astype(np.int32), np.diff(starts, append=len(pairs))
    first_rows = np.where(sizes > 1, word_rows[starts], len(words))
    row_limit = np.partition(first_rows, MAX_NGRAMS)[MAX_NGRAMS] if len(sizes) > MAX_NGRAMS else len(words)
    is_kept = first_rows < row_limit
    words_by_ngram = Ragged.from_sizes(sizes[is_kept], word_rows[np.repeat(is_kept, sizes)])
    return SpellingIndex(words_by_ngram, _transpose_index(words_by_ngram, len(words)))


def _transpose_index(words_by_ngram: Ragged, word_count: int) -> Ragged:
    pairs = _pack_pairs(words_by_ngram.values, words_by_ngram.get_segment_indices())
    pairs.sort()
    return Ragged(np.searchsorted(pairs, np.arange(word_count + 1, dtype=np.uint64) << 32), pairs.astype(np.int32))


def _hash_batch(words: Sequence[Key], start: int) -> np.ndarray:
    """Return a packed pair of hash and row for each n-gram of the HASH_BATCH_SIZE words from `start`."""
    spellings = list(map(_get_spelling, words[start : start + HASH_BATCH_SIZE]))
    rows, hashes = hash_ngrams(spellings, MIN_N, MAX_N)
    return _pack_pairs(hashes, start + rows)


def _get_spelling(word: Key) -> str:
    """Return `word`, or "" (no n-grams) if it is an id or contains a digit: 1984 is unrelated to 19840."""
    return word if isinstance(word, str) and (word.isalpha() or not any(map(str.isdigit, word))) else ""


def _pack_pairs(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Return uint64 keys that sort by `high` and then by `low`, both of which must fit in 32 bits."""
    pairs = high.astype(np.uint64)
    pairs <<= 32
    pairs |= low.astype(np.uint32)
    return pairs


def _mark_run_starts(values: np.ndarray) -> np.ndarray:
    """Return whether each of `values` differs from the one before it."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start

"""Vocabulary selection and row order."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from cbow_gpu.corpus.key_conventions import has_cased_keys
from cbow_gpu.corpus.markers import RARE
from cbow_gpu.io.keys import Key, find_row
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.schema import Settings

UNKNOWN = "<unk>"


@dataclass(frozen=True)
class Vocabulary:
    words: list[Key]
    counts: np.ndarray  # (V,) int64, in the most recent training corpus
    phrases: list[tuple[str, str]] = field(default_factory=list)  # pairs that are joined, as in new_york
    earlier_counts: np.ndarray | None = None  # (V,) int64, in all earlier corpora, after continued training

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def index(self) -> dict[Key, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))

    @property
    def total_counts(self) -> np.ndarray:
        return self.counts if self.earlier_counts is None else self.counts + self.earlier_counts

    def normalize_keys(self, words: list[Key], ignore_case: bool) -> list[Key]:
        """Map each of `words` to its matching key, if any: "7" to 7 and, if `ignore_case`, PARIS to a cased Paris."""
        by_lower_case = self._keys_by_lower_case if ignore_case else {}
        if not by_lower_case and self._has_string_keys and set(map(type, words)) == {str}:
            return words

        def normalize_key(word: Key) -> Key:
            row = find_row(word, self.index)
            return by_lower_case.get(str(word).lower(), word) if row is None else self.words[row]

        return list(map(normalize_key, words))

    @cached_property
    def _has_string_keys(self) -> bool:
        return set(map(type, self.words)) == {str}

    @cached_property
    def _keys_by_lower_case(self) -> dict[str, Key]:
        return {str(key).lower(): key for key in reversed(self.words)} if has_cased_keys(self.words, 0) else {}

    def get_fallback_row(self, settings: Settings) -> int:
        """Return the id of out-of-vocabulary words: the row of UNKNOWN if `settings.unknown`, otherwise RARE."""
        return self.index[UNKNOWN] if settings.unknown else RARE

    def get_rows(self, words: Iterable[Key], settings: Settings) -> np.ndarray:
        return np.fromiter(map(self.index.get, words, repeat(self.get_fallback_row(settings))), np.int32)

    def serialize_words(self) -> bytes:
        """Return `words` as bytes, the prefix of a corpus fingerprint.

        Checkpoints store the fingerprint, so this encoding must not change.
        """
        return repr(self.words).encode()

    def add_phrase_parts(self) -> "Vocabulary":
        """Return a copy that also has a row for each word of `phrases`.

        Detecting los_angeles in new text requires a row for "angeles", even if that word occurs only in the phrase.
        """
        parts = dict.fromkeys(word for pair in self.phrases for word in pair if word not in self.index)
        return Vocabulary([*self.words, *parts], np.pad(self.total_counts, (0, len(parts))), self.phrases)


def build_vocabulary(
    word_counts: dict[Key, int], token_count: int, settings: Settings, old: Vocabulary | None = None
) -> Vocabulary:
    """Return the vocabulary of the frequent words in `word_counts`, stably sorted by descending count.

    `settings` supplies `min_count`, `max_vocab` and `unknown`. `token_count` is the corpus size, including rare words.
    The words of `old`, the vocabulary of a warm start, keep their rows.
    """
    old_words = old.words if old else []
    old_counts = np.fromiter(map(word_counts.get, old_words, repeat(0)), np.int64)
    reserved = {*old_words, UNKNOWN} if settings.unknown else set(old_words)
    words, counts = (
        np.fromiter(word_counts, object, len(word_counts)),
        np.fromiter(word_counts.values(), np.int64, len(word_counts)),
    )
    is_reserved = np.fromiter(map(reserved.__contains__, word_counts), bool, len(word_counts))
    new_indices = np.flatnonzero((counts >= settings.min_count) & ~is_reserved)
    new_indices = new_indices[np.argsort(-counts[new_indices], kind="stable")]
    if settings.max_vocab is not None:
        new_indices = new_indices[: max(settings.max_vocab - len(reserved), 0)]
    if len(old_words) + len(new_indices) < 2:
        raise CbowError(_format_empty_error(token_count, settings))
    selected_words, selected_counts = (
        old_words + words[new_indices].tolist(),
        np.append(old_counts, counts[new_indices]),
    )
    if settings.unknown:
        selected_counts = _add_unknown(selected_words, selected_counts, len(old_words), token_count)
    earlier_counts = np.pad(old.total_counts, (0, len(selected_words) - len(old))) if old else None
    return Vocabulary(selected_words, selected_counts, earlier_counts=earlier_counts)


def _add_unknown(words: list[Key], counts: np.ndarray, old_count: int, token_count: int) -> np.ndarray:
    """Insert UNKNOWN into `words` unless it is among the first `old_count`, and return the updated `counts`.

    UNKNOWN receives the difference between `token_count`, the corpus size, and the sum of `counts`.
    """
    unknown_count = token_count - counts.sum()
    if UNKNOWN in words:
        counts[words.index(UNKNOWN)] += unknown_count
        return counts
    row = old_count + int(np.count_nonzero(counts[old_count:] >= unknown_count))
    words.insert(row, UNKNOWN)
    return np.insert(counts, row, unknown_count)


def _format_empty_error(token_count: int, settings: Settings) -> str:
    if token_count == 0:
        return f"The corpus is empty: --tokenizer {settings.tokenizer} finds no words in it."
    if settings.min_count == 1:
        return f"The vocabulary has fewer than two words, from {token_count:,} tokens. Training requires at least two."
    return (
        f"Fewer than two words reach --min-count {settings.min_count} among the corpus's {token_count:,} tokens. "
        "Lower --min-count, or use a larger corpus."
    )

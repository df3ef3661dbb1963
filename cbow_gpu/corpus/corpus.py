"""Corpus construction: `scan_corpus` reads a source once, and `build_corpus` builds its vocabulary and id stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np

from cbow_gpu.corpus import readers, sharding, token_ids
from cbow_gpu.corpus.events.sets import convert_lines_to_sets
from cbow_gpu.corpus.id_file import IdFile, sample_pair_hashes
from cbow_gpu.corpus.scanning.scan_lists import scan_lists
from cbow_gpu.corpus.scanning.scan_text import scan_text
from cbow_gpu.corpus.scanning.scanned import ScannedCorpus
from cbow_gpu.corpus.text import spacing, wrapping
from cbow_gpu.corpus.text.phrases import find_phrases, join_phrases
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.corpus.vocabulary import Vocabulary, build_vocabulary
from cbow_gpu.io.keys import Key
from cbow_gpu.settings.schema import Settings
from cbow_gpu.settings.stats import VocabularyStats

PREVIEW_TOKEN_COUNT = 12
MAX_SAMPLED_PAIRS = 500_000  # enough to estimate the number of distinct pairs


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    ids: IdFile  # this rank's shard, with one BREAK between lines
    token_count: int  # over all shards, including rare words
    max_line_length: int
    fingerprint: str
    first_tokens: list[tuple[Key, bool]]  # (token, whether it is in the vocabulary), for the preview
    distinct_token_count: int  # including rare words
    count_distinct_pairs: Callable[[], int]  # estimates the distinct adjacent pairs. Collective over all ranks

    @property
    def stats(self) -> VocabularyStats:
        counts, earlier_counts = self.vocabulary.counts, self.vocabulary.earlier_counts
        return VocabularyStats(
            len(counts),
            int(np.count_nonzero(counts)),
            int(counts.sum()),
            self.max_line_length,
            0 if earlier_counts is None else int(earlier_counts.sum()),
            self.count_distinct_pairs,
        )

    @property
    def dropped_token_count(self) -> int:
        """The number of tokens that are out of vocabulary or were merged into phrases."""
        return self.token_count - int(self.vocabulary.counts.sum())


def scan_corpus(
    stream: readers.DocumentStream, settings: Settings, threads: int = 1, check: Callable[[], None] = lambda: None
) -> ScannedCorpus:
    """Scan the documents of `stream` in one pass, with the tokenizer of `settings` and `threads` worker threads.

    `check` is called periodically, and may raise to abort the scan.
    """
    tokenizer = Tokenizer.from_settings(settings)
    if stream.is_tokenized:
        return scan_lists(_iter_with_callback(chain.from_iterable(stream.documents), check), tokenizer, threads)
    buffers = spacing.check_word_spacing(_iter_with_callback(stream.documents, check))
    return scan_text(wrapping.count_boundary_votes(buffers, stream.report.boundary_votes), tokenizer, threads)


def build_corpus(
    scanned: ScannedCorpus,
    settings: Settings,
    old: Vocabulary | None = None,
    shard: sharding.Shard = readers.SINGLE_SHARD,
    threads: int = 1,
) -> Corpus:
    """Build the vocabulary that `settings` specifies, extending `old` if it is not None, and encode `scanned` as ids.

    `scanned` contains this rank's `shard`, and its storage is overwritten. Encoding uses `threads` threads.
    """
    allgather, counts = shard.allgather, scanned.counts
    token_count = sum(allgather(int(counts.sum())))
    # A word below min_count in this shard matters only if it is in `old` or also occurs in other shards.
    includes_rare_words = old is not None or shard.rank_count > 1
    candidates = np.flatnonzero(counts >= (1 if includes_rare_words else settings.min_count))
    words = scanned.get_words(candidates)
    if old:
        base_vocabulary = old.add_phrase_parts() if settings.phrases else old
        words = base_vocabulary.normalize_keys(words, ignore_case=settings.tokenizer != "whitespace")
    word_counts = _merge_word_counts(words, counts[candidates], allgather)
    vocabulary = build_vocabulary(word_counts, token_count, settings, base_vocabulary if old else None)

    rows = np.full(len(counts), vocabulary.get_fallback_row(settings), np.int32)
    rows[candidates] = vocabulary.get_rows(words, settings)
    first_tokens = _get_first_tokens(scanned, rows != vocabulary.get_fallback_row(settings))
    ids, max_line_length = token_ids.write_ids(scanned, rows, settings, vocabulary.serialize_words(), threads)
    if settings.phrases:
        phrases = old.phrases if old and old.phrases else find_phrases(ids, vocabulary, settings, allgather)
        ids, vocabulary = join_phrases(ids, vocabulary, phrases, settings, old, allgather)
    max_line_length = max(allgather(max_line_length))
    if settings.has_baskets or (settings.radius == "line" and max_line_length > settings.window + 1):
        ids = convert_lines_to_sets(ids)
    fingerprint = "".join(allgather(ids.fingerprint))
    distinct_count = len(word_counts) if includes_rare_words else len(counts)
    count_pairs = cache(partial(_estimate_distinct_pairs, ids, token_count, allgather))
    return Corpus(vocabulary, ids, token_count, max_line_length, fingerprint, first_tokens, distinct_count, count_pairs)


def _get_first_tokens(scanned: ScannedCorpus, has_row: np.ndarray) -> list[tuple[Key, bool]]:
    numbers = scanned.read_first_tokens(PREVIEW_TOKEN_COUNT)
    words = dict(zip(np.unique(numbers).tolist(), scanned.get_words(np.unique(numbers)), strict=True))
    return [(words[number], bool(has_row[number])) for number in numbers]


def _estimate_distinct_pairs(ids: IdFile, token_count: int, allgather: sharding.Allgather) -> int:
    sampling_interval = 1 + token_count // MAX_SAMPLED_PAIRS
    return sampling_interval * len(np.unique(np.concatenate(allgather(sample_pair_hashes(ids, sampling_interval)))))


def _iter_with_callback[Item](items: Iterable[Item], check: Callable[[], None]) -> Iterator[Item]:
    for item in items:
        check()
        yield item


def _merge_word_counts(words: list[Key], counts: np.ndarray, allgather: sharding.Allgather) -> dict[Key, int]:
    """Return each of `words` with its `counts` summed over all shards, in order of first occurrence.

    `allgather` collects the words and counts of the other ranks.
    """
    word_lists, count_arrays = zip(*allgather((words, counts)), strict=True)
    all_words, all_counts = list(chain.from_iterable(word_lists)), np.concatenate(count_arrays).tolist()
    word_counts = dict(zip(all_words, all_counts, strict=True))
    if len(word_counts) < len(all_words):  # a word is in several shards, or two words normalize to one key
        word_counts = dict.fromkeys(word_counts, 0)
        for word, count in zip(all_words, all_counts, strict=True):
            word_counts[word] += count
    return word_counts

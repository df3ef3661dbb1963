"""Detection and joining of two-word phrases, on the id stream."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cbow_gpu.corpus import markers, sharding
from cbow_gpu.corpus.id_file import IdFile
from cbow_gpu.corpus.vocabulary import UNKNOWN, Vocabulary, build_vocabulary
from cbow_gpu.io.keys import Key
from cbow_gpu.settings.schema import Settings

MIN_PAIR_COUNT = 5  # below this count, mutual information is dominated by noise
MAX_PAIRS = 1 << 24  # maximum number of pair counters; the least frequent pairs are pruned beyond it

PairCounts = tuple[np.ndarray, np.ndarray]  # sorted pair keys, and their counts


def format_phrase(first: Key, second: Key) -> str:
    return f"{first}_{second}"


def join_query_phrases(words: list[str], phrases: Container[tuple[str, str]]) -> list[str]:
    """Return `words` with each adjacent pair that is in `phrases` joined, as in the training corpus."""
    starts = np.array([i for i, pair in enumerate(pairwise(words)) if pair in phrases], int)
    joined = list(words)
    for i in reversed(starts[_resolve_overlaps(starts)]):
        joined[i : i + 2] = [format_phrase(*words[i : i + 2])]
    return joined


def _resolve_overlaps(starts: np.ndarray) -> np.ndarray:
    """Return a mask over the ascending phrase `starts` that selects every other phrase in each overlapping run."""
    run_start = np.maximum.accumulate(np.where(np.diff(starts, prepend=-2) > 1, starts, 0))
    return (starts - run_start) % 2 == 0


def find_phrases(
    ids: IdFile, vocabulary: Vocabulary, settings: Settings, allgather: sharding.Allgather
) -> list[tuple[str, str]]:
    """Return the pairs in `ids` with ln(p(ab) / (p(a) p(b))) / -ln p(ab) > `settings.phrase_threshold` (Bouma 2009).

    `vocabulary` supplies the word counts, and `allgather` collects the pair counts of all ranks.
    """
    min_count, total = max(settings.min_count, MIN_PAIR_COUNT), vocabulary.counts.sum()
    is_eligible = (vocabulary.counts >= min_count) & [word != UNKNOWN for word in vocabulary.words]
    log_p = np.log(np.maximum(vocabulary.counts, 1) / total)
    log_p = np.append(np.where(is_eligible, log_p, np.inf), [np.inf] * -markers.RARE).astype(
        np.float32
    )  # markers are negative indices

    pair_counts: PairCounts = np.zeros(0, np.int64), np.zeros(0, np.int64)
    for a, b in _iter_adjacent_pairs(ids):
        # A pair's count is at most that of its rarer word, which excludes most pairs before counting.
        log_a, log_b = log_p[a], log_p[b]
        is_candidate = np.maximum(log_a, log_b) < settings.phrase_threshold * np.minimum(np.minimum(log_a, log_b), 0)
        pair_counts = _merge_pair_counts(
            [pair_counts, np.unique(_pack_pairs(a[is_candidate], b[is_candidate]), return_counts=True)]
        )
    keys, counts = _merge_pair_counts(allgather(pair_counts))
    a, b, log_ab = keys >> 32, keys & 0xFFFFFFFF, np.log(counts / total)
    is_phrase = (counts >= min_count) & (log_ab - log_p[a] - log_p[b] > settings.phrase_threshold * -log_ab)
    return [
        (str(vocabulary.words[i]), str(vocabulary.words[j])) for i, j in zip(a[is_phrase], b[is_phrase], strict=True)
    ]


def _pack_pairs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.astype(np.int64) << 32 | b


def _iter_adjacent_pairs(ids: IdFile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    last = markers.BREAK
    for buffer in ids.iter_buffers():
        yield np.append(np.int32(last), buffer[:-1]), buffer
        last = buffer[-1]


def _merge_pair_counts(partial_counts: list[PairCounts]) -> PairCounts:
    keys, counts = map(np.concatenate, zip(*partial_counts, strict=True))
    order = np.argsort(keys, kind="stable")  # merges sorted runs in linear time
    keys, counts = keys[order], counts[order]
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))
    keys, counts = keys[run_starts], np.add.reduceat(counts, run_starts)
    while len(keys) > MAX_PAIRS:
        keys, counts = keys[counts > counts.min()], counts[counts > counts.min()]
    return keys, counts


def join_phrases(
    ids: IdFile,
    vocabulary: Vocabulary,
    phrases: list[tuple[str, str]],
    settings: Settings,
    old: Vocabulary | None,
    allgather: sharding.Allgather,
) -> tuple[IdFile, Vocabulary]:
    """Join `phrases` in `ids` from left to right, and return the new id stream and its vocabulary.

    The words of `vocabulary` and the phrases are recounted over all ranks with `allgather`, and selected again
    according to `settings`. The words of `old`, the vocabulary of a warm start, keep their rows.
    """
    word_count, row_by_word = len(vocabulary), {str(word): i for i, word in enumerate(vocabulary.words)}
    pairs = np.array(
        sorted((row_by_word[a], row_by_word[b]) for a, b in phrases if a in row_by_word and b in row_by_word), np.int32
    ).reshape(-1, 2)
    joined, counts = IdFile(), np.zeros(word_count + len(pairs), np.int64)
    for buffer in join_id_pairs(ids.iter_buffers(), pairs, word_count):
        joined.append(buffer)
        counts += np.bincount(buffer[buffer >= 0], minlength=len(counts))

    words = vocabulary.words + [format_phrase(vocabulary.words[a], vocabulary.words[b]) for a, b in pairs]
    counts_by_word: Counter[Key] = Counter()
    for word, count in zip(words, np.sum(allgather(counts), axis=0).tolist(), strict=True):
        counts_by_word[word] += count
    final_vocabulary = build_vocabulary(counts_by_word, counts_by_word.total(), settings, old)
    # The markers are appended, since they are negative indices.
    rows = np.append(final_vocabulary.get_rows(words, settings), np.arange(markers.RARE, 0, dtype=np.int32))
    result = IdFile(final_vocabulary.serialize_words())
    for buffer in joined.iter_buffers():
        buffer = rows[buffer]
        result.append(buffer[buffer != markers.RARE])
    kept_phrases = [(a, b) for a, b in phrases if format_phrase(a, b) in final_vocabulary.index]
    return result, replace(final_vocabulary, phrases=kept_phrases)


def join_id_pairs(buffers: Iterable[np.ndarray], pairs: np.ndarray, word_count: int) -> Iterator[np.ndarray]:
    """Yield `buffers` with each `pairs[k]` replaced by the id `word_count + k`. `pairs` (P, 2) must be sorted."""
    keys = np.append(_pack_pairs(pairs[:, 0], pairs[:, 1]), np.iinfo(np.int64).max)
    is_first, is_second = np.zeros((2, word_count - markers.RARE), bool)
    is_first[pairs[:, 0]], is_second[pairs[:, 1]] = True, True
    carry = np.zeros(0, np.int32)  # the last id of a buffer may start a phrase
    for buffer in buffers:
        buffer = np.append(carry, buffer)
        starts = np.flatnonzero(is_first[buffer[:-1]] & is_second[buffer[1:]])
        pair_indices = np.searchsorted(keys, key := _pack_pairs(buffer[starts], buffer[starts + 1]))
        starts, pair_indices = starts[keys[pair_indices] == key], pair_indices[keys[pair_indices] == key]
        is_joined = _resolve_overlaps(starts)
        buffer[starts[is_joined]] = word_count + pair_indices[is_joined]
        buffer = np.delete(buffer, starts[is_joined] + 1)
        carry = buffer[-1:] if buffer[-1] < word_count else buffer[:0]
        yield buffer[: len(buffer) - len(carry)]
    yield carry

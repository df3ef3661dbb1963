"""Expansion of a scanned corpus's chunks to word ids, with a BREAK at each window boundary."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cbow_gpu.corpus.id_file import ID_BUFFER_SIZE, IdFile
from cbow_gpu.corpus.markers import BREAK, NEWLINE, RARE
from cbow_gpu.corpus.scanning.scanned import ScannedCorpus
from cbow_gpu.runtime.jit import jit, prefetch
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.runtime.threads import exhaust_iterator, map_ordered
from cbow_gpu.settings.schema import Settings

_PREFETCH_DISTANCE = 64  # chunks; enough to hide the memory latency
_INFINITE_COUNT = 1 << 60
_NEWLINES_PER_BREAK = {"line": 1, "paragraph": 2, "none": _INFINITE_COUNT}
_NOT_ONE_WORD = RARE - 1  # sentinel for a chunk with zero or multiple words
_AT_LINE_START = -1  # sentinel newline count: no word follows the last BREAK yet, so no BREAK is needed


class _Batch(NamedTuple):
    """A batch of consecutive chunks. Those after `head` are independent of earlier batches, and expanded to `ids`."""

    head: np.ndarray  # the chunks up to and including the first that has a word, or all chunks if none has
    ids: np.ndarray  # of the chunks after `head`
    breaks: np.ndarray  # the indices of the BREAKs in `ids`
    newline_count: int | None  # at the end of the batch; None if `head` is the entire batch


def write_ids(
    scanned: ScannedCorpus, rows: np.ndarray, settings: Settings, fingerprint_prefix: bytes, threads: int
) -> tuple[IdFile, int]:
    """Return the id stream and its maximum line length. `rows` maps each token of `scanned` to its row or RARE.

    `settings` determines the window boundaries and whether RARE markers are kept. `fingerprint_prefix` is hashed before
    the ids in the stream's fingerprint. The ids are computed on `threads` threads, and overwrite the chunk stream of
    `scanned`.
    """
    # Phrase detection needs the RARE markers, or it would join the two words adjacent to a rare word.
    expander = _Expander(scanned, rows, settings.boundary, keep_rare=settings.phrases)
    ids = IdFile(fingerprint_prefix, scanned.chunks.stream, expander.max_lead)
    batch_starts = range(0, len(scanned.chunks.stream), expander.batch_size)
    threads = threads if len(batch_starts) > 1 else 1
    buffers = expander.join_batches(map_ordered(expander.expand_batch, batch_starts, threads))
    exhaust_iterator(map_ordered(ids.append, buffers, threads, is_sequential=True))
    return ids, expander.max_line_length


class _Expander:
    def __init__(self, scanned: ScannedCorpus, rows: np.ndarray, boundary: str, keep_rare: bool) -> None:
        words = Ragged(scanned.tokens.starts, rows[scanned.tokens.values])
        self._chunk_words = words = words.filter_values((words.values != RARE) | keep_rare)
        sizes, first_words = words.sizes, np.append(words.values, np.int32(0))[words.starts[:-1]]
        self._single_words = np.where(sizes == 1, first_words, np.int32(_NOT_ONE_WORD))  # saves two cache misses
        self._stream, self._newlines_per_break = scanned.chunks.stream, _NEWLINES_PER_BREAK[boundary]
        self._max_chunk_size = int(sizes.max(initial=0))
        self.max_lead = int(
            (np.maximum(sizes - 1, 0) * scanned.chunks.counts).sum()
        )  # maximum excess of ids over chunks
        ids_per_chunk = 1 + self.max_lead // max(len(self._stream), 1)
        self.batch_size = max(ID_BUFFER_SIZE // ids_per_chunk, 1)  # chunks
        self.max_line_length = self._line_length = 0

    def expand_batch(self, start: int) -> _Batch:
        """Read and expand the batch at index `start` of the chunk stream. Thread-safe."""
        chunks = self._stream.read_range(start, self.batch_size)
        head_length = _find_first_word(chunks, self._chunk_words.starts) + 1
        ids, newline_count = self._expand_to_ids(chunks[head_length:], newline_count=0)
        breaks = np.flatnonzero(ids == BREAK)
        return _Batch(chunks[:head_length].copy(), ids, breaks, newline_count if head_length < len(chunks) else None)

    def join_batches(self, batches: Iterable[_Batch]) -> Iterator[np.ndarray]:
        """Yield the ids of `batches`, which must be in order, and update `max_line_length`."""
        newline_count = _AT_LINE_START
        for batch in batches:
            head_ids, newline_count = self._expand_to_ids(batch.head, newline_count)
            for ids, breaks in (head_ids, np.flatnonzero(head_ids == BREAK)), (batch.ids, batch.breaks):
                lengths = np.diff(breaks, prepend=-1 - self._line_length, append=len(ids)) - 1
                self.max_line_length, self._line_length = max(self.max_line_length, int(lengths.max())), lengths[-1]
                yield ids
            if batch.newline_count is not None:
                newline_count = batch.newline_count

    def _expand_to_ids(self, chunks: np.ndarray, newline_count: int) -> tuple[np.ndarray, int]:
        """Return the ids of `chunks`, and the updated `newline_count`."""
        ids, length = np.empty(len(chunks) + self._max_chunk_size + 1, np.int32), 0
        while True:
            read_count, written_count, newline_count = _expand_chunks(
                chunks, self._chunk_words, self._single_words, self._newlines_per_break, newline_count, ids[length:]
            )
            chunks, length = chunks[read_count:], length + written_count
            if not len(chunks):
                return ids[:length], newline_count
            ids = np.append(ids, np.empty_like(ids))


@jit
def _find_first_word(chunks: np.ndarray, starts: np.ndarray) -> int:
    """Return the index of the first of `chunks` that has a word, or `len(chunks)` if none has.

    `starts` holds the offset of each distinct chunk's words, so chunk c has `starts[c + 1] - starts[c]` words.
    """
    for index in range(len(chunks)):
        if chunks[index] >= 0 and starts[chunks[index] + 1] > starts[chunks[index]]:
            return index
    return len(chunks)


@jit
def _expand_chunks(
    chunks: np.ndarray,
    chunk_words: Ragged,
    single_words: np.ndarray,
    newlines_per_break: int,
    newline_count: int,
    ids: np.ndarray,
) -> tuple[int, int, int]:
    """Write the words of `chunks` until `ids` is full, with a BREAK for each run of `newlines_per_break` NEWLINEs.

    `chunk_words` holds the word ids of each distinct chunk, and `single_words` its only id or _NOT_ONE_WORD. Return the
    number of chunks read, the number of ids written, and the updated `newline_count`.
    """
    starts, words = chunk_words
    read_count = written_count = 0
    while read_count < len(chunks) and written_count < len(ids):
        prefetch(single_words, chunks[min(read_count + _PREFETCH_DISTANCE, len(chunks) - 1)])
        chunk = chunks[read_count]
        if chunk < 0:
            if newline_count != _AT_LINE_START:
                newline_count = newline_count + 1 if chunk == NEWLINE else _INFINITE_COUNT
            if newline_count >= newlines_per_break:
                ids[written_count] = BREAK
                written_count, newline_count = written_count + 1, _AT_LINE_START
        elif single_words[chunk] != _NOT_ONE_WORD:
            ids[written_count] = single_words[chunk]
            written_count, newline_count = written_count + 1, 0
        else:
            start, stop = starts[chunk], starts[chunk + 1]
            if written_count + stop - start > len(ids):
                break
            for index in range(start, stop):
                ids[written_count] = words[index]
                written_count += 1
            newline_count = 0 if stop > start else min(newline_count, 0)
        read_count += 1
    return read_count, written_count, newline_count

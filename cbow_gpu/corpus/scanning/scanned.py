"""The result of scanning a corpus, before its vocabulary is built.

Tokenizing is slow, and text is highly repetitive. The text is therefore split only at ASCII separators, the resulting
*chunks* are numbered, and each distinct chunk is tokenized once.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cbow_gpu.corpus.id_file import IdFile
from cbow_gpu.corpus.scanning.buffers import ensure_capacity
from cbow_gpu.corpus.scanning.interner import Batch, StringInterner
from cbow_gpu.runtime.jit import jit, prefetch
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.runtime.threads import map_ordered

_PREFETCH_DISTANCE = 64  # numbers; enough to hide the memory latency


class Chunks:
    """The `stream` of chunk numbers in text order, and the `counts` of the distinct chunks."""

    def __init__(self) -> None:
        self.stream = IdFile()  # with NEWLINE and BREAK among the numbers
        self._counts, self._distinct_count = np.zeros(0, np.int64), 0

    @property
    def counts(self) -> np.ndarray:
        return self._counts[: self._distinct_count]

    def append_batches(self, batches: Iterable[Batch], interner: StringInterner, threads: int) -> Iterator[None]:
        """Intern the chunks of `batches` in `interner`, and append their numbers. Yield after each batch.

        The calling thread produces the batches. Worker threads look up their chunks in a shared hash table. Three more
        threads insert the missing chunks, count the numbers and store them. Each of those processes the batches in
        input order, so the result is independent of `threads`.
        """
        lookups = map_ordered(interner.look_up_batch, batches, threads)
        numbered = map_ordered(interner.insert_missing, lookups, threads, is_sequential=True)
        counted = map_ordered(self._update_counts, numbered, threads, is_sequential=True)
        return map_ordered(self.stream.append, counted, threads, is_sequential=True)

    def _update_counts(self, numbers: np.ndarray) -> np.ndarray:
        """Add the next `numbers` of the stream to `counts`, and return them."""
        # New chunks are numbered consecutively, which bounds the largest number.
        self._counts = ensure_capacity(self._counts, self._distinct_count + len(numbers))
        self._distinct_count = max(self._distinct_count, _count_numbers(numbers, self._counts) + 1)
        return numbers


@jit
def _count_numbers(numbers: np.ndarray, counts: np.ndarray) -> int:
    """Increment `counts` for each non-negative value in `numbers`, and return the maximum value."""
    max_number = -1
    for index, number in enumerate(numbers):
        prefetch(counts, numbers[min(index + _PREFETCH_DISTANCE, len(numbers) - 1)])
        if number >= 0:
            counts[number] += 1
            max_number = max(max_number, number)
    return max_number


@dataclass
class ScannedCorpus:
    chunks: Chunks
    tokens: Ragged  # the numbers of each distinct chunk's tokens
    get_words: Callable[[np.ndarray], list[Any]]  # ascending token numbers -> words

    @cached_property
    def counts(self) -> np.ndarray:
        """The occurrence count of each token. Tokens are numbered in order of first occurrence."""
        return np.bincount(self.tokens.values, np.repeat(self.chunks.counts, self.tokens.sizes)).astype(np.int64)

    def read_first_tokens(self, count: int) -> list[int]:
        chunks = self.chunks.stream.read_slices(np.zeros(1, int), 8 * count)[0]  # some are line ends or have no token
        return self.tokens.concatenate_segments(chunks[chunks >= 0])[:count].tolist()

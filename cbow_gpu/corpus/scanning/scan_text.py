"""Scanning of text: chunk numbering, and tokenization of each distinct chunk."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from cbow_gpu.corpus.markers import NEWLINE
from cbow_gpu.corpus.scanning.interner import Batch, StringInterner
from cbow_gpu.corpus.scanning.scanned import Chunks, ScannedCorpus
from cbow_gpu.corpus.scanning.splitting import NO_BREAK_SPACE, Syntax
from cbow_gpu.corpus.tokenizers import Tokenizer
from cbow_gpu.io.files import encode_utf8
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.ragged import Ragged
from cbow_gpu.runtime.threads import map_ordered

MAX_CHUNK_BYTES = 1 << 20  # bytes without a separator
BATCH_BYTES = 3 << 19  # minimum; large enough that a lookup takes longer than a thread's waits for the GIL
MAX_BUFFER_BYTES = 1 << 24  # a longer buffer is split, since offsets within a batch are int32
TOKENIZER_BATCH_SIZE = 1 << 12  # distinct chunks; small enough that the workers are not starved


def scan_text(buffers: Iterable[str], tokenizer: Tokenizer, threads: int) -> ScannedCorpus:
    interner = StringInterner(
        Syntax.from_separators(tokenizer.separators, tokenizer.joiners, splits_at_no_break_space=True)
    )
    chunks, words = Chunks(), StringInterner(Syntax.from_separators(b" "))
    progress = chunks.append_batches(_iter_batches(buffers, tokenizer.separators), interner, threads)
    # The tokenizer preserves line ends, so each chunk's line maps to one line of tokens.
    token_lines = (tokenizer.segment_text(lines).encode() for lines in _iter_new_chunks(interner, progress))
    numbered = map_ordered(words.encode_strings, token_lines, threads, is_sequential=True)
    stream = np.concatenate([np.array([NEWLINE], np.int32), *numbered])
    line_ends = np.flatnonzero(stream == NEWLINE)
    return ScannedCorpus(chunks, Ragged(line_ends - np.arange(len(line_ends)), stream[stream >= 0]), words.get_strings)


def _iter_new_chunks(interner: StringInterner, progress: Iterable[None]) -> Iterator[str]:
    """Exhaust `progress`, and meanwhile yield the chunks that it adds to `interner`, one per line."""
    start = 0
    for _ in progress:
        while (stop := start + TOKENIZER_BATCH_SIZE) <= len(interner):
            yield interner.get_lines(start, stop).decode()
            start = stop
    yield interner.get_lines(start, len(interner)).decode()


def _iter_batches(buffers: Iterable[str], separators: bytes) -> Iterator[Batch]:
    """Yield `buffers` as UTF-8, in batches that end at one of `separators` or at the end of a document."""
    up_to_last_separator = re.compile(b"(?s).*(?:[\0%s]|%s)" % (re.escape(separators), NO_BREAK_SPACE))
    parts: list[bytes | memoryview] = []
    remainder, size = b"", 0  # the bytes after the last separator, and the byte count of `parts`
    for utf8 in (
        buffer[start : start + MAX_BUFFER_BYTES]
        for buffer in map(encode_utf8, buffers)
        for start in range(0, len(buffer), MAX_BUFFER_BYTES)
    ):
        if match := up_to_last_separator.match(utf8):
            parts += remainder, memoryview(utf8)[: match.end()]
            remainder, size = utf8[match.end() :], size + len(remainder) + match.end()
        else:
            remainder += utf8
        if len(remainder) > MAX_CHUNK_BYTES:
            start = remainder[:30].decode(errors="ignore")
            raise CbowError(f"The text starting at {start!r} has no space for more than {MAX_CHUNK_BYTES:,} bytes.")
        if size >= BATCH_BYTES:
            yield parts
            parts, size = [], 0
    yield [*parts, remainder]

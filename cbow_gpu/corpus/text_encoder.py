"""Batch encoding of separate texts as the rows of their words in a fixed vocabulary."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cbow_gpu.corpus import documents, sources, table_cells
from cbow_gpu.corpus.file_reader import FileReader
from cbow_gpu.corpus.markers import BREAK, NEWLINE, RARE
from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.corpus.scanning.scan_lists import scan_lists
from cbow_gpu.corpus.scanning.scan_text import scan_text
from cbow_gpu.corpus.scanning.scanned import ScannedCorpus
from cbow_gpu.corpus.text.phrases import format_phrase, join_id_pairs
from cbow_gpu.corpus.vocabulary import Vocabulary
from cbow_gpu.io.keys import is_missing
from cbow_gpu.io.tables.adapters import convert_to_table, wrap_rows
from cbow_gpu.io.tables.table import is_list
from cbow_gpu.runtime.errors import OptionError
from cbow_gpu.runtime.machine import count_usable_cores
from cbow_gpu.runtime.ragged import Ragged

# Batch limits. Each distinct word is tokenized once per batch, and each text needs memory for one vector.
MAX_BATCH_CHARACTERS, MAX_BATCH_TEXTS = 1 << 24, 1 << 16
CHARACTERS_PER_TOKEN = 6


def iter_texts(value: Any, options: documents.ReadOptions) -> Iterator[Any]:
    """Yield a string, token list or missing value for each file line, table row or iterable item in `value`.

    `options` selects the table columns and the file encoding.
    """
    if isinstance(value, str | bytes):
        raise OptionError(
            f"texts must be a list of texts, got {value[:40]!r}. "
            "Use embed([text]) for a single text, or pass a pathlib.Path for a file."
        )
    if isinstance(value, os.PathLike):
        source = sources.convert_to_source(value)
        assert isinstance(source, sources.Files)
        return FileReader(source, options, documents.ReadReport()).iter_rows()
    if table := convert_to_table(value):
        return table_cells.iter_row_values(table, options.columns)
    texts = sources.convert_to_texts(value).texts
    return table_cells.iter_row_values(wrap_rows(texts), options.columns) if options.columns else texts


class TextEncoder:
    def __init__(self, vocabulary: Vocabulary, reader: QueryReader) -> None:
        self.vocabulary, self.reader = vocabulary, reader
        self.extended_vocabulary = vocabulary.add_phrase_parts()

    def encode_batches(self, texts: Iterable[Any]) -> Iterator[Ragged]:
        batch: list[Any] = []
        size = 0
        for text in texts:
            batch.append(text := self._normalize_input(text))
            size += len(text) * (1 if isinstance(text, str) else CHARACTERS_PER_TOKEN)
            if size >= MAX_BATCH_CHARACTERS or len(batch) == MAX_BATCH_TEXTS:
                yield self._encode_batch(batch)
                batch, size = [], 0
        if batch:
            yield self._encode_batch(batch)

    def _normalize_input(self, text: Any) -> str | Sequence[Any]:
        if isinstance(text, str):
            return self.reader.split_words(text) if self.reader.separator else text
        return "" if is_missing(text) else list(text) if is_list(text) else table_cells.cell_to_string(text, "texts")

    def _encode_batch(self, batch: list[Any]) -> Ragged:
        tokenizer, threads = self.reader.tokenizer, count_usable_cores()
        if all(isinstance(text, str) for text in batch):
            stream = self._build_id_stream(scan_text([table_cells.join_documents(batch)], tokenizer, threads), BREAK)
        else:
            lists = (tokenizer.split_text(text) if isinstance(text, str) else text for text in batch)
            stream = self._build_id_stream(scan_lists(lists, tokenizer, threads, self.vocabulary.index), NEWLINE)
        if self.vocabulary.phrases:
            pairs, rows = self._phrase_tables
            stream = rows[np.concatenate(list(join_id_pairs([stream], pairs, len(self.extended_vocabulary))))]
        stream = stream[stream != RARE]
        ends = np.flatnonzero(stream == BREAK)
        return Ragged(np.append(0, ends - np.arange(len(ends))), stream[stream >= 0])

    def _build_id_stream(self, scanned: ScannedCorpus, end_marker: int) -> np.ndarray:
        """Return the row or RARE of each token in `scanned`, with a BREAK for each `end_marker`, which ends a text."""
        vocabulary, ignore_case = self.extended_vocabulary, self.reader.tokenizer.name != "whitespace"
        words = vocabulary.normalize_keys(scanned.get_words(np.arange(len(scanned.counts))), ignore_case)
        rows = np.array([vocabulary.index.get(word, RARE) for word in words], np.int32)
        # NEWLINE and BREAK index two extra chunks at the end: `end_marker` expands to a BREAK, and the other is empty.
        sizes = np.append(scanned.tokens.sizes, [end_marker == NEWLINE, end_marker == BREAK])
        rows_by_chunk = Ragged.from_sizes(sizes, np.append(rows[scanned.tokens.values], np.int32(BREAK)))
        return rows_by_chunk.concatenate_segments(np.concatenate(list(scanned.chunks.stream.iter_buffers())))

    @cached_property
    def _phrase_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The phrase pairs (P, 2), and the output row of each word, phrase part, pair and marker, in that order."""
        index, part_count = self.extended_vocabulary.index, len(self.extended_vocabulary) - len(self.vocabulary)
        pairs = sorted(
            (index[first], index[second], index[format_phrase(first, second)])
            for first, second in self.vocabulary.phrases
        )
        rows = [*range(len(self.vocabulary)), *[RARE] * part_count, *(row for *_, row in pairs), *range(RARE, 0)]
        return np.array(pairs, np.int32)[:, :2], np.array(rows, np.int32)

"""fastText's .bin format. A file may be several gigabytes, so its rows are read on demand.

The header and the dictionary are followed by a row for each word, and then one for each hash bucket. A word's vector
is the mean of its own row and the rows of its n-grams' buckets; an out-of-vocabulary word has only the latter.
"""

import mmap
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.matrix import LazyMatrix

MAX_VERSION, SUPERVISED_MODEL = 12, 3
END_OF_LINE = b"</s>"  # a word that has no n-grams
WORD_BATCH_SIZE, CHUNK_BYTES = 1 << 15, 1 << 27
FNV_OFFSET_BASIS, FNV_PRIME = 2166136261, np.uint32(16777619)

_HEADER = struct.Struct("<4xi i24x 4i12x 3i8xq")  # version; dim; model, buckets, min_n, max_n; the dictionary's sizes
_ENTRY = re.compile(rb"([^\0]*)\0(.{8})[\0\1]", re.DOTALL)  # a word or a label, its count, and its type
_TABLE_HEADER = struct.Struct("<?2q")  # whether the table is quantised, and its shape


@dataclass(frozen=True)
class FastTextTable:
    """The input embedding table in the fastText file `path`. Pickles store the fields in declaration order."""

    path: Path
    byte_offset: int  # of the first row
    word_count: int
    dim: int
    bucket_count: int
    min_n: int
    max_n: int

    def __call__(self, word: str) -> np.ndarray | None:
        """Return the vector of an out-of-vocabulary `word`, or None if it has no n-grams."""
        rows = self._find_ngram_rows(word.encode(errors="replace"))
        return self._average_rows(rows) if rows else None

    def compute_vector(self, words: Sequence[bytes], row: int) -> np.ndarray:
        """Return the vector of the vocabulary word `words[row]`."""
        return self._average_rows([row, *self._find_ngram_rows(words[row])])

    def compute_matrix(self, words: Sequence[bytes]) -> np.ndarray:
        """Return the vectors (V, D) of `words`. The buckets' rows are read once, CHUNK_BYTES at a time."""
        from scipy.sparse import csr_array

        sums, batches = self._read_rows(0, len(words)), []
        for start in range(0, len(words) if self.bucket_count else 0, WORD_BATCH_SIZE):
            rows = slice(start, start + WORD_BATCH_SIZE)
            entries, shape = self._hash_ngrams(words[rows]), (len(words[rows]), self.bucket_count)
            batches.append((rows, csr_array((np.ones(len(entries[0]), np.float32), entries), shape)))
        chunk_size = max(1, CHUNK_BYTES // (4 * self.dim))
        for start in range(0, self.bucket_count, chunk_size):
            chunk = self._read_rows(self.word_count + start, min(chunk_size, self.bucket_count - start))
            for rows, ngram_counts in batches:
                sums[rows] += ngram_counts[:, start : start + chunk_size] @ chunk
        for rows, ngram_counts in batches:
            sums[rows] /= 1 + ngram_counts.sum(axis=1)[:, None]
        return sums

    def _find_ngram_rows(self, word: bytes) -> list[int]:
        return (self.word_count + self._hash_ngrams([word])[1]).tolist()

    def _average_rows(self, rows: list[int]) -> np.ndarray:
        return np.concatenate([self._read_rows(row, 1) for row in rows]).mean(axis=0)

    def _read_rows(self, first_row: int, row_count: int) -> np.ndarray:
        values = np.fromfile(self.path, "<f4", row_count * self.dim, offset=self.byte_offset + 4 * first_row * self.dim)
        if len(values) < row_count * self.dim:
            raise CbowError(f"{self.path} has changed since it was opened: row {first_row + row_count:,} is missing.")
        return values.reshape(row_count, self.dim)

    def _hash_ngrams(self, words: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return each n-gram's index in `words` (N,) and its bucket (N,). The hash is FNV-1a of signed UTF-8 bytes."""
        delimited = [b"" if word == END_OF_LINE else b"<%b>" % word for word in words]
        lengths = np.array(list(map(len, delimited)))
        text = np.frombuffer(b"".join(delimited) + b"\0", np.int8)
        is_continuation = text < -64  # a byte of a character that began at an earlier byte
        offsets = np.flatnonzero(~is_continuation[:-1])
        word_indices = np.repeat(np.arange(len(words), dtype=np.int32), lengths)[offsets]
        hashes, ends = np.full(len(offsets), FNV_OFFSET_BASIS, np.uint32), np.cumsum(lengths)
        ngrams = [(word_indices[:0], hashes[:0])]
        for n in range(1, self.max_n + 1 if self.bucket_count else 0):
            is_first, pending = offsets == (ends - lengths)[word_indices], np.arange(len(offsets))
            while len(pending):
                hashes[pending] = (hashes[pending] ^ text[offsets[pending]].astype(np.uint32)) * FNV_PRIME
                offsets[pending] += 1
                pending = pending[is_continuation[offsets[pending]]]
            has_next = offsets < ends[word_indices]
            if n >= self.min_n:
                selected = slice(None) if n > 1 else has_next & ~is_first  # a lone < or > is not an n-gram
                ngrams.append((word_indices[selected], hashes[selected] % self.bucket_count))
            offsets, word_indices, hashes = offsets[has_next], word_indices[has_next], hashes[has_next]
        word_indices, buckets = map(np.concatenate, zip(*ngrams, strict=True))
        return word_indices, buckets.astype(np.int32)


def read_fasttext(path: Path, limit: int | None) -> tuple[list[Key], LazyMatrix, FastTextTable | None, np.ndarray]:
    """Return the first `limit` keys in `path`, their matrix, a composer if there are n-grams, and their counts."""
    try:
        table, words, counts = _read_dictionary(path.resolve())
    except (struct.error, ValueError) as error:
        raise CbowError(f"{path} is a truncated or corrupt fastText model ({error}).") from error
    words, counts = words[:limit], counts[:limit]
    matrix = LazyMatrix(table.dim, partial(table.compute_vector, words), partial(table.compute_matrix, words))
    keys: list[Key] = [word.decode(errors="backslashreplace") for word in words]
    return keys, matrix, table if table.bucket_count and table.max_n else None, counts


def _read_dictionary(path: Path) -> tuple[FastTextTable, list[bytes], np.ndarray]:
    """Return the table in `path`, its words and their counts. Raises ValueError if the file is inconsistent."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        version, dim, model, bucket_count, min_n, max_n, entry_count, word_count, _, pruned_count = _HEADER.unpack_from(
            data
        )
        if version > MAX_VERSION:
            raise CbowError(
                f"{path} has fastText format version {version}, but the latest supported version is {MAX_VERSION}. "
                "Use the corresponding .vec file."
            )
        entries, offset = [], _HEADER.size
        for index in range(entry_count):
            if not (entry := _ENTRY.match(data, offset)):
                raise ValueError(f"the dictionary has {index:,} entries, expected {entry_count:,}")
            entries.append(entry.groups())
            offset = entry.end()
        is_quantised, *shape = _TABLE_HEADER.unpack_from(data, offset + 8 * max(pruned_count, 0))
        if is_quantised or pruned_count >= 0:
            raise CbowError(f"{path} is a quantised fastText model. Use the original .bin or .vec file.")
        offset += _TABLE_HEADER.size
        if (
            min(dim, word_count, bucket_count + 1) < 1
            or word_count > entry_count
            or max_n > 64
            or shape != [word_count + bucket_count, dim]
            or offset + 4 * dim * shape[0] > len(data)
        ):
            raise ValueError(f"invalid sizes: {dim=}, {word_count=}, {bucket_count=}, {max_n=}, {shape=}, {len(data)=}")
    max_n *= (version, model) != (11, SUPERVISED_MODEL)  # these have no n-grams, regardless of the header's max_n
    words, counts = zip(*entries[:word_count], strict=True)
    table = FastTextTable(path, offset, word_count, dim, bucket_count, min_n, max_n)
    return table, list(words), np.frombuffer(b"".join(counts), "<i8")

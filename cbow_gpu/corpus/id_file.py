"""A stream of int32 ids, stored on disk so that memory use is independent of the corpus size."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.runtime.errors import CbowError

ID_BUFFER_SIZE = 1 << 20  # ids per buffer
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / golden ratio


class _Storage:
    """A thread-safe temporary file of int32 values. It is unnamed, so it cannot outlive the process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def read_into(self, offset: int, ids: np.ndarray) -> None:
        with self._lock:
            self._file.seek(offset * ids.itemsize)
            self._file.readinto(ids.data)

    def write(self, offset: int, ids: np.ndarray) -> None:
        remaining = ids.view(np.uint8)
        try:
            with self._lock:
                self._file.seek(offset * ids.itemsize)
                while len(remaining):
                    remaining = remaining[self._file.write(remaining.data) :]
        except OSError as error:
            raise CbowError(
                f"Cannot write the encoded corpus to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with 8 bytes of free space per token."
            ) from error


class IdFile:
    """An append-only id stream that is written once, and can then be read from any thread."""

    def __init__(self, fingerprint_prefix: bytes = b"", overwritten: "IdFile | None" = None, max_lead: int = 0) -> None:
        """Create an empty stream, whose fingerprint is the hash of `fingerprint_prefix` followed by the ids.

        It can reuse the storage of `overwritten`, the stream that it is computed from, which is much faster than
        allocating more. Its length must then never exceed the number of ids read from `overwritten` by more than
        `max_lead`. The first `max_lead` ids are stored after `overwritten`, and the remaining ids overwrite it.
        """
        self.fingerprint_prefix, self._digest = fingerprint_prefix, xxhash.xxh3_64(fingerprint_prefix)
        self._storage: _Storage = _Storage() if overwritten is None else overwritten._storage
        self._head_offset, self._head_length = 0 if overwritten is None else len(overwritten), max_lead
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()

    def append(self, ids: np.ndarray) -> None:
        ids = ids.astype(np.int32, copy=False)
        self._digest.update(ids.view(np.uint8).data)
        self._transfer_ids(self._storage.write, self._length, ids)
        self._length += len(ids)

    def read_slices(self, starts: np.ndarray, width: int) -> np.ndarray:
        """Return `width` ids from each of `starts`, (N,) -> (N, width). Out-of-range indices read as BREAK."""
        rows = np.empty((len(starts), width), np.int32)
        for row, start in zip(rows, starts.tolist(), strict=True):
            if start < 0 or start + width > self._length:
                row[:] = BREAK
                row, start = row[max(-start, 0) : max(self._length - start, 0)], max(start, 0)
            self._transfer_ids(self._storage.read_into, start, row)
        return rows

    def read_range(self, start: int, length: int) -> np.ndarray:
        """Return `length` ids from index `start`, or fewer at the end of the stream."""
        return self.read_slices(np.array([start]), min(length, len(self) - start))[0]

    def iter_buffers(self) -> Iterator[np.ndarray]:
        return (self.read_range(start, ID_BUFFER_SIZE) for start in range(0, len(self), ID_BUFFER_SIZE))

    def _transfer_ids(self, read_or_write: Callable[[int, np.ndarray], None], start: int, ids: np.ndarray) -> None:
        """Call `read_or_write` with each part of `ids`, which begin at index `start`, and its offset in the storage."""
        if start < self._head_length:
            head_count = self._head_length - start
            read_or_write(self._head_offset + start, ids[:head_count])
            start, ids = self._head_length, ids[head_count:]
        read_or_write(start - self._head_length, ids)


def hash_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each pair (`first[i]`, `second[i]`). The high bits are the best mixed."""
    mixed = (first.astype(np.uint64) << 32 | second.astype(np.uint32)) * HASH_MULTIPLIER
    return (mixed ^ mixed >> 29) * HASH_MULTIPLIER


def sample_pair_hashes(ids: IdFile, sampling_interval: int) -> np.ndarray:
    """Return the hashes of about 1 in `sampling_interval` distinct adjacent pairs in `ids`.

    Sampling is by hash value, so every stream selects the same pairs.
    """
    samples = [np.zeros(0, np.uint64)]
    for buffer in ids.iter_buffers():
        hashes = hash_pairs(buffer[:-1], buffer[1:])
        samples.append(
            np.unique(hashes[(hashes <= (2**64 - 1) // sampling_interval) & (buffer[:-1] >= 0) & (buffer[1:] >= 0)])
        )
    return np.unique(np.concatenate(samples))

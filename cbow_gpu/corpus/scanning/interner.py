"""A JIT-compiled hash table that assigns consecutive numbers to the byte strings between separators."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from cbow_gpu.corpus.id_file import HASH_MULTIPLIER
from cbow_gpu.corpus.markers import BREAK, NEWLINE
from cbow_gpu.corpus.scanning import buffers, splitting
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.jit import jit, jit_inline, prefetch

MAX_DISTINCT = 2**25

_LINE_END = ord("\n")
_KEY_BYTES, _SUFFIX_BYTES = 8, 4
_INLINE_BYTES = _KEY_BYTES + _SUFFIX_BYTES  # maximum length of a string that is stored in its slot
# Indexed by string length: the bits of the key, and of the suffix, that the string occupies.
_KEY_MASKS = np.array([256 ** min(length, _KEY_BYTES) - 1 for length in range(_INLINE_BYTES + 1)], np.uint64)
_SUFFIX_MASKS = np.array([256 ** max(length - _KEY_BYTES, 0) - 1 for length in range(_INLINE_BYTES + 1)], np.uint64)
_PREFETCH_DISTANCE = 24  # strings; enough to hide the memory latency
_PADDING = bytes(2 * _KEY_BYTES)  # so that a key and a suffix can be loaded at any index
_EMPTY = -1  # the number of an unoccupied slot
_SLOT = np.dtype([("key", np.uint64), ("suffix", np.uint32), ("number", np.int32)])
# A string of a batch: its bytes are data[start:start + length], and its number belongs at numbers[index].
_STRING = np.dtype([("key", "u8"), ("suffix", "u4"), ("start", "i4"), ("length", "i4"), ("index", "i4")])

Batch = Sequence[bytes | memoryview]  # consecutive parts, concatenated by the thread that performs the lookup


class _HashTable(NamedTuple):
    """A snapshot of the append-only table. It remains valid provided that numbers >= `size` are ignored."""

    slots: np.ndarray  # linear probing, with a load factor of at most 0.5
    starts: np.ndarray  # int64, by number: the string's index in `text`
    text: np.ndarray  # uint8, the strings, one per line
    size: int


class Lookup(NamedTuple):
    data: np.ndarray  # uint8
    numbers: np.ndarray  # of the strings in `data`; _EMPTY for the missing ones
    missing: np.ndarray  # _STRING records of the strings that are not in the table


class StringInterner:
    """A mapping from distinct UTF-8 strings to consecutive numbers.

    Any number of threads may call `look_up_batch` while one calls `insert_missing`.
    """

    def __init__(self, syntax: splitting.Syntax) -> None:
        self._syntax, self._scratch = syntax, buffers.Scratch()
        self._table = _HashTable(_allocate_slots(1), np.zeros(1, np.int64), np.zeros(0, np.uint8), 0)

    def __len__(self) -> int:
        return self._table.size

    def get_lines(self, start: int, stop: int) -> bytes:
        """Return the strings numbered `start` to `stop` - 1, one per line."""
        _, starts, text, _ = self._table
        return text[starts[start] : starts[stop]].tobytes()

    def get_strings(self, numbers: np.ndarray) -> list[str]:
        """Return the strings with the given `numbers`, which must be ascending."""
        _, starts, text, size = self._table
        is_selected = np.zeros(size, bool)
        is_selected[numbers.astype(np.int64, copy=False)] = True
        return str(text[: starts[size]][np.repeat(is_selected, np.diff(starts[: size + 1]))], "utf-8").split("\n")[:-1]

    def encode_strings(self, data: bytes) -> np.ndarray:
        """Return the number of each string in `data`, with NEWLINE for each line end and BREAK for each NUL."""
        return self.insert_missing(self.look_up_batch([data]))

    def look_up_batch(self, batch: Batch) -> Lookup:
        """Split `batch` into strings and look them up, without modifying the table."""
        padded = np.frombuffer(b"".join([*batch, _PADDING]), np.uint8)
        octets = np.ndarray(len(padded) - _KEY_BYTES, "<u8", padded, strides=(1,))  # the 8 bytes from each index
        starts, stops = splitting.split_strings(padded[: -len(_PADDING)], self._syntax, self._scratch)
        strings, numbers = self._scratch.get_array("strings", len(starts), _STRING), np.empty_like(starts)
        missing_count = _look_up_strings(padded, octets, starts, stops, self._table, strings, numbers)
        missing = strings[:missing_count].tobytes()  # a copy, since `strings` will be reused
        return Lookup(padded, numbers, np.frombuffer(missing, _STRING))

    def insert_missing(self, lookup: Lookup) -> np.ndarray:
        """Insert the strings in `lookup.missing`, and return the completed `lookup.numbers`."""
        table = self._ensure_capacity(len(lookup.missing), len(lookup.data))
        self._table = table._replace(size=_insert_strings(lookup, table))
        if len(self) > MAX_DISTINCT:
            raise CbowError(
                f"The corpus exceeds the token table's limit: it has more than {MAX_DISTINCT:,} distinct tokens. "
                "Remove ids, numbers or URLs that occur only once."
            )
        return lookup.numbers

    def _ensure_capacity(self, string_count: int, byte_count: int) -> _HashTable:
        """Return the table, with capacity for `string_count` more strings from a batch of `byte_count` bytes."""
        slots, starts, text, size = self._table
        text = buffers.ensure_capacity(text, starts[size] + byte_count + string_count)
        starts = buffers.ensure_capacity(starts, size + string_count + 1)
        if len(slots) < 2 * len(starts):
            slots = _allocate_slots(2 * len(starts))
            _rehash_slots(self._table.slots, slots)
        return _HashTable(slots, starts, text, size)


def _allocate_slots(count: int) -> np.ndarray:
    return np.full(count * _SLOT.itemsize, _EMPTY, np.int8).view(_SLOT)


@jit
def _look_up_strings(
    data: np.ndarray,
    octets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    table: _HashTable,
    strings: np.ndarray,
    numbers: np.ndarray,
) -> int:
    """Look up each string `data[starts[i]:stops[i]]` in `table`, and write its number to `numbers[i]`.

    Move the records of the missing strings to the start of `strings`, and return their count. `octets` holds the 8
    bytes at each index of `data`.
    """
    _describe_strings(octets, starts, stops, strings)
    missing_count = 0
    for index in range(len(strings)):
        _prefetch_slot(strings, index + _PREFETCH_DISTANCE, table.slots)
        string = strings[index]
        if string.key <= _LINE_END and string.length == 1 and (string.key == _LINE_END or string.key == 0):
            numbers[index] = NEWLINE if string.key else BREAK
            continue
        _, number = _find_slot(string, data, table, table.size)
        numbers[index] = number
        if number == _EMPTY:
            strings[missing_count] = string
            missing_count += 1
    return missing_count


@jit_inline
def _describe_strings(octets: np.ndarray, starts: np.ndarray, stops: np.ndarray, strings: np.ndarray) -> None:
    """Fill `strings` with a _STRING record for each range of `starts` and `stops`.

    `octets` holds the 8 bytes at each index of the batch. A string of up to _INLINE_BYTES is its own key and suffix. A
    longer string uses its hash and its length. Only the NUL string contains a zero byte, so inline keys can be
    zero-padded, and a zero first byte marks a hashed key.
    """
    for index in range(len(strings)):
        start, length = uint64(starts[index]), stops[index] - starts[index]
        if length <= _INLINE_BYTES:
            key = octets[start] & _KEY_MASKS[uint64(length)]
            suffix = octets[start + uint64(_KEY_BYTES)] & _SUFFIX_MASKS[uint64(length)]
        else:
            key, suffix = octets[start], uint64(length)
            for offset in range(_KEY_BYTES, length, _KEY_BYTES):
                octet = octets[start + uint64(min(offset, length - _KEY_BYTES))]
                key = (key ^ key >> uint64(32)) * HASH_MULTIPLIER + octet
            key = (key ^ key >> uint64(32)) << uint64(8)
        string = strings[index]
        string.key, string.suffix, string.start, string.length, string.index = key, suffix, start, length, index


@jit_inline
def _get_home_slot(key: uint64, suffix: int, slots: np.ndarray) -> uint64:
    key += uint64(suffix) * HASH_MULTIPLIER
    return ((key ^ key >> uint64(29)) * HASH_MULTIPLIER >> uint64(36)) & uint64(len(slots) - 1)


@jit_inline
def _prefetch_slot(strings: np.ndarray, index: int, slots: np.ndarray) -> None:
    string = strings[uint64(min(index, len(strings) - 1))]
    prefetch(slots, _get_home_slot(string.key, string.suffix, slots))


@jit_inline
def _get_next_slot(slot: uint64, slots: np.ndarray) -> uint64:
    return (slot + uint64(1)) & uint64(len(slots) - 1)


@jit_inline
def _find_slot(string: Any, data: np.ndarray, table: _HashTable, size: int) -> tuple[uint64, int]:
    """Return the slot and number of `string` in `table` or, if it is absent, the first free slot and _EMPTY.

    `data` contains the bytes of `string`. A slot whose number is `size` or greater is treated as free.
    """
    key, suffix = string.key, string.suffix
    slot = _get_home_slot(key, suffix, table.slots)
    while True:
        entry = table.slots[slot]
        number = entry.number
        if not 0 <= number < size:
            return slot, _EMPTY
        is_match = (entry.key == key) & (entry.suffix == suffix)
        is_hashed = key & uint64(0xFF) == 0
        if is_match and (
            not is_hashed or _are_bytes_equal(table.text, table.starts[number], data, string.start, string.length)
        ):
            return slot, number
        slot = _get_next_slot(slot, table.slots)


@jit_inline
def _are_bytes_equal(left: np.ndarray, left_start: int, right: np.ndarray, right_start: int, length: int) -> bool:
    differences = 0
    for offset in range(length):
        differences |= left[uint64(left_start + offset)] ^ right[uint64(right_start + offset)]
    return differences == 0


@jit
def _insert_strings(lookup: Lookup, table: _HashTable) -> int:
    """Insert the strings of `lookup.missing` that are still absent from `table`, and return the table's new size.

    The number of each string is written to `lookup.numbers`.
    """
    slots, starts, text, size = table
    for index in range(len(lookup.missing)):
        _prefetch_slot(lookup.missing, index + _PREFETCH_DISTANCE, slots)
        string = lookup.missing[index]
        slot, number = _find_slot(string, lookup.data, table, size)
        if number == _EMPTY:
            number, size, end = size, size + 1, starts[size]
            for offset in range(string.length):
                text[end + offset] = lookup.data[string.start + offset]
            text[end + string.length], starts[size] = _LINE_END, end + string.length + 1
            slots[slot].key, slots[slot].suffix, slots[slot].number = string.key, string.suffix, number
        lookup.numbers[string.index] = number
    return size


@jit
def _rehash_slots(old_slots: np.ndarray, slots: np.ndarray) -> None:
    for old_slot in range(len(old_slots)):
        entry = old_slots[old_slot]
        if entry.number != _EMPTY:
            slot = _get_home_slot(entry.key, entry.suffix, slots)
            while slots[slot].number != _EMPTY:
                slot = _get_next_slot(slot, slots)
            slots[slot].key, slots[slot].suffix, slots[slot].number = entry.key, entry.suffix, entry.number

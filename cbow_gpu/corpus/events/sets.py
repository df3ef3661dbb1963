"""Splitting of delimited lines, detection of sorted lines, and conversion of lines to sets, such as baskets."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from cbow_gpu.corpus import documents, markers
from cbow_gpu.corpus.id_file import IdFile, hash_pairs
from cbow_gpu.io import files

_HASH_BITS = 40  # the remaining bits of a sort key hold the line's index in its buffer

# Lines are considered sorted if at least MIN_STEP_COUNT steps between adjacent ids are all non-decreasing. A numbered
# series consumed in order, such as a course's lessons, also increases, so some steps must exceed LARGE_STEP.
MIN_STEP_COUNT, LARGE_STEP, MIN_LARGE_STEP_FRACTION = 200, 5, 0.25


def split_line(line: str, separator: str) -> list[str]:
    """Split `line` at `separator` into non-empty items. An item that contains `separator` may be quoted, as in CSV."""
    line = line.replace("\ufeff", "")  # `cat` leaves byte order marks mid-file
    if '"' in line and len(separator) == 1:
        items = next(
            csv.reader([line.replace("\r", " ").replace("\n", " ")], delimiter=separator, skipinitialspace=True)
        )
    else:
        items = line.split(separator)
    return list(filter(None, map(str.strip, items)))


def are_lines_sorted(lines: Sequence[Sequence[object]]) -> bool:
    """Return whether the ids in each of `lines` are sorted, numerically or lexically, rather than chronological."""
    string_lines = [list(map(str, line)) for line in lines]
    distinct = sorted({token for line in string_lines for token in line})
    for order in distinct, sorted(distinct, key=len):
        ranks = {token: rank for rank, token in enumerate(order)}
        steps = np.array([ranks[second] - ranks[first] for line in string_lines for first, second in pairwise(line)])
        if len(steps) >= MIN_STEP_COUNT and steps.min() >= 0 and (steps > LARGE_STEP).mean() >= MIN_LARGE_STEP_FRACTION:
            return True
    return False


def iter_document_lines(buffers: Iterable[str]) -> Iterator[str]:
    return files.iter_lines(text.replace(documents.END_OF_DOCUMENT, "\n") for text in buffers)


def convert_lines_to_sets(ids: IdFile) -> IdFile:
    """Return the distinct `ids` of each line, in a pseudo-random order that is independent of the input order."""
    result, line_count, partial_line = IdFile(ids.fingerprint_prefix), 0, np.zeros(0, np.int32)
    for buffer in ids.iter_buffers():
        buffer = np.append(partial_line, buffer)
        complete_length = np.flatnonzero(buffer == markers.BREAK).max(initial=-1) + 1
        result.append(_shuffle_lines(buffer[:complete_length], line_count))
        line_count, partial_line = line_count + int(np.count_nonzero(buffer == markers.BREAK)), buffer[complete_length:]
    result.append(_shuffle_lines(partial_line, line_count))
    return result


def _shuffle_lines(ids: np.ndarray, first_line: int) -> np.ndarray:
    is_break = ids == markers.BREAK
    line = (np.cumsum(is_break) - is_break).astype(np.uint64)
    hashes = hash_pairs(line + np.uint64(first_line), ids) >> 64 - _HASH_BITS
    hashes[is_break] = 2**_HASH_BITS - 1
    return ids[np.unique(line << _HASH_BITS | hashes, return_index=True)[1]]

"""word2vec's text format, fastText's .vec and GloVe: a key and its numbers on each line, with an optional header."""

import re
from collections.abc import Iterable, Iterator
from itertools import batched, chain, islice

import numpy as np

from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.formats.rows import HEADER_PATTERN, NUMBER_PATTERN, KeyedRows, check_row_count, parse_rows

TAIL_LENGTH = 2000  # characters, which hold at least 100 numbers
SAMPLE_LINE_COUNT = 100  # from which the dimension is inferred
LINE_BATCH_SIZE = 1024
MAX_DIM = 2**24


def detect_truncation(name: str, buffers: Iterable[str]) -> Iterator[str]:
    """Yield `buffers`, and then raise CbowError if the file `name` appears to be truncated inside its last number.

    That is assumed if the number has no trailing newline, and fewer decimal digits than a preceding number.
    """
    tail = ""
    for buffer in buffers:
        tail = (tail + buffer[-TAIL_LENGTH:])[-TAIL_LENGTH:]
        yield buffer
    if last := re.search(rf"[ \t,]({NUMBER_PATTERN})\Z", tail, re.IGNORECASE):
        others = re.findall(rf"(?<=[ \t,]){NUMBER_PATTERN}(?=[\s,])", tail, re.IGNORECASE)
        if any(len(other.partition(".")[2]) > len(last[1].partition(".")[2]) for other in others):
            raise CbowError(
                f"{name} may be truncated inside its last number, {last[1]}, which has no trailing newline. "
                "Copy it again or, if it is complete, append a newline."
            )


def is_text_format(body: bytes, dim: int) -> bool:
    """Return whether `body`, which follows a word2vec header that declares `dim`, is text rather than binary."""
    fields = [str(field, "latin-1") for field in body.lstrip().partition(b"\n")[0].split()]
    return _count_trailing_numbers(fields) >= min(dim, 2) or (
        dim > 1 and not re.search(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]", body[:4096])
    )


def read_text(name: str, lines: Iterable[str], limit: int | None) -> KeyedRows:
    """Read at most `limit` rows from `lines` of the file `name`.

    Without a header, the dimension is inferred from the first SAMPLE_LINE_COUNT lines.
    """
    numbered = ((number, line.rstrip(" \t")) for number, line in enumerate(lines, 1) if line.strip())
    if not (sample := list(islice(numbered, SAMPLE_LINE_COUNT))):
        raise CbowError(f"{name} is empty.")
    header = re.fullmatch(HEADER_PATTERN, sample[0][1])
    sample = sample[bool(header) :]
    widths = sorted(_count_trailing_numbers(line.split()) for _, line in sample) or [0]
    dim = int(header[2]) if header else widths[(len(widths) - 1) // 2]  # a key may end in a number, but few do
    if widths[0] > dim and len(widths) > 1:
        raise CbowError(f"{name} has {widths[0]:,} numbers in a row, but its header declares {dim:,}.")
    are_ids = not header and len(sample) > 2 and all(re.fullmatch(r"[0-9\s]+", line) for _, line in sample)
    if are_ids or not 0 < dim < MAX_DIM:
        raise build_format_error(name)

    keys: list[Key] = []
    values = bytearray()
    for batch in batched(islice(chain(sample, numbered), limit), LINE_BATCH_SIZE):
        pairs = [_split_row(name, number, line, dim) for number, line in batch]
        keys += [key for key, _ in pairs]
        values += parse_rows(name, batch[0][0], [numbers for _, numbers in pairs]).data
    if header and len(keys) != limit:
        check_row_count(name, int(header[1]), len(keys))
    return keys, np.frombuffer(values, np.float32).reshape(-1, dim)


def build_format_error(name: str) -> CbowError:
    return CbowError(
        f"{name} is neither a model nor a vector file, in which each line is a key followed by numbers. "
        "If it is a corpus, train on it first."
    )


def _split_row(name: str, line_number: int, line: str, dim: int) -> tuple[str, str]:
    """Split `line` into its key and the text of its `dim` numbers. Errors cite the file `name` and `line_number`."""
    if line[0] in " \t":  # an indent, or a key that is a space
        fields, line = line.split(), line.lstrip(" \t")
        if len(fields) == dim == _count_trailing_numbers(["", *fields]):
            return " ", " ".join(fields)
    if line.count(" ") == dim and "\t" not in line and "  " not in line:
        key, _, numbers = line.partition(" ")
        return key, numbers
    fields = re.split(r"([ \t]+)", line)
    value_count = _count_trailing_numbers(fields[::2])
    # A key may contain spaces and end in an integer, but a non-integer in that position is an extra value.
    if value_count < dim or (value_count > dim and not fields[-2 * dim - 1].isdecimal()):
        raise CbowError(
            f"{name} is truncated or corrupt: line {line_number:,} has {value_count:,} numbers, expected {dim:,}."
        )
    return "".join(fields[: -2 * dim]), " ".join(fields[-2 * dim + 1 :: 2])


def _count_trailing_numbers(fields: list[str]) -> int:
    """Return the number of consecutive numeric `fields` at the end, excluding the first field."""
    is_number = re.compile(NUMBER_PATTERN, re.IGNORECASE).fullmatch
    return next((i for i, field in enumerate(reversed(fields[1:])) if not is_number(field)), len(fields) - 1)

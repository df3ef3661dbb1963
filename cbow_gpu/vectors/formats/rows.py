"""Parsing and validation that the vector file readers share."""

import logging

import numpy as np

from cbow_gpu.io.keys import Key
from cbow_gpu.runtime.errors import CbowError

log = logging.getLogger(__name__)

KeyedRows = tuple[list[Key], np.ndarray]

NUMBER_PATTERN = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|nan|inf|infinity)"
HEADER_PATTERN = r"\s*([0-9]{1,30})[ \t]+([0-9]{1,30})[ \t]*"  # word2vec's header: the row count and the dimension


def parse_rows(name: str, first_line: int, rows: list[str], separator: str = " ") -> np.ndarray:
    """Parse `rows`, whose values are delimited by `separator`, as a float32 matrix.

    An error cites the file `name` and `first_line`, the line number of the first row.
    """
    try:
        return np.loadtxt(rows, np.float32, comments=None, delimiter=separator, ndmin=2)
    except ValueError as error:
        raise CbowError(f"{name} is corrupt at or after line {first_line:,}: {str(error)[:120]}") from error


def check_row_count(name: str, declared_count: int, actual_count: int, is_complete: bool = True) -> None:
    """Raise CbowError for the file `name` unless `is_complete` and `actual_count` is within 1 of `declared_count`.

    `is_complete` means that the last row is not truncated. Some headers are off by one, which only logs a warning.
    """
    details = f"it declares {declared_count:,} rows and contains {actual_count:,}"
    if abs(declared_count - actual_count) > 1 or not is_complete:
        raise CbowError(f"{name} is truncated or has an incorrect header: {details}.")
    if declared_count != actual_count:
        log.warning("The header of %s is off by one: %s, all of them complete.", name, details)

"""Conversion of keys to table cells. A key that a spreadsheet would evaluate as a formula is escaped with `'`."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

# A signed number needs no escape. A key that appears to be escaped is escaped again, so that every key round-trips.
_NEEDS_ESCAPE = re.compile(r"""'*(?![-+][0-9]+(\.[0-9]+)?\Z)\s*[-+=@"＝＋－＠]""")


def escape_cell(key: object) -> str:
    text = str(key)
    return f"'{text}" if _NEEDS_ESCAPE.match(text) else text


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.match(cell[1:]) else cell


def build_key_array(keys: Sequence[str | int]) -> np.ndarray:
    """Return `keys` as int64 or uint64 if either represents them all, or else as strings. NumPy may infer floats."""
    if not any(isinstance(key, str) for key in keys):
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.array(list(map(int, keys)), dtype)
    return np.array(list(map(str, keys)))

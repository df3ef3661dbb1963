"""Key lookup and conversion. An item id is an integer in Python, and a string in files and on the command line."""

import numbers
from collections.abc import Callable, Iterable, Mapping

from cbow_gpu.runtime.errors import CbowError

Key = str | int
Ranking = list[tuple[Key, float]]  # (key, score) pairs in descending order of score

MAX_DIGITS = 100  # of an id: int() raises ValueError for very long strings


def find_row(key: Key, index: Mapping[Key, int], normalize: Callable[[str], str] | None = None) -> int | None:
    """Return the row of `key` in `index`. 7 and "7" are the same key; "007" is a different one.

    Parameters
    ----------
    key
        A word or an id.
    index
        The row of each known key.
    normalize
        Applies the corpus's normalisation to a query. It is used only if `key` is not in `index`.

    Returns
    -------
    int or None
        The row, or None if the key is unknown.
    """
    if (row := index.get(key)) is not None or (row := index.get(text := str(key))) is not None:
        return row
    is_integer = text.removeprefix("-").isdecimal() and len(text) <= MAX_DIGITS and str(int(text)) == text
    if is_integer and int(text) in index:
        return index[int(text)]
    return find_row(normalize(text), index) if normalize else None


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, pandas.NA or pandas.NaT."""
    if type(value) in (str, int):  # fast path for the common case
        return False
    is_nan = isinstance(value, numbers.Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def convert_to_key(value: object) -> Key:
    """Return `value` as a str or int. 7.0 becomes 7, since an integer column with missing values has a float dtype."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Integral) or (isinstance(value, numbers.Real) and _is_exact_integer(float(value))):
        return int(value)  # type: ignore[call-overload]
    raise CbowError(f"A token must be a string or an integer, got {repr(value)[:60]}.")


def convert_to_keys(history: object) -> list[Key]:
    if isinstance(history, str | bytes) or not isinstance(history, Iterable):
        raise CbowError(f"history must be a list of ids, such as [64, 174], got {repr(history)[:60]}.")
    return [value if type(value) in (str, int) else convert_to_key(value) for value in history if not is_missing(value)]


def _is_exact_integer(value: float) -> bool:
    return value.is_integer() and abs(value) < 2**53  # a larger float has lost precision

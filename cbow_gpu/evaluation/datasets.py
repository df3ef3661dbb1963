"""Readers for analogy and word-pair datasets, in their published formats."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbow_gpu.io import archives
from cbow_gpu.runtime.errors import CbowError

log = logging.getLogger(__name__)

_SCORE_NAME = re.compile(r"mean|aver|avg|sim|score|rating|related|gold|human", re.IGNORECASE)
_NOT_SCORE_NAME = re.compile(
    r"\bs[dt]|std|dev|var|err|(rater|judge|annotator|subject)|\bid\b|_id|_sd|index", re.IGNORECASE
)
ROUNDING_ERROR = 0.051  # of a mean that is printed to one decimal


class Pair(NamedTuple):
    first: str
    second: str
    score: float


def read_analogies(path: Path) -> tuple[list[tuple[str, list[str]]], int]:
    """Return the section and the four words of each question in `path`, and the number of unusable lines."""
    section, questions, unusable = "", [], []
    for number, line in _read_lines(path):
        if line.lstrip().startswith(":"):
            section = line.lstrip()[1:].strip()
        elif len(words := line.split()) == 4 and words[0] != "#":
            questions.append((section, words))
        elif not line.startswith("#"):
            unusable.append(number)
    _report_unusable_lines(path, unusable, len(questions), "four words")
    return questions, len(unusable)


def read_pairs(path: Path) -> tuple[list[Pair], int]:
    """Return the pairs in `path` and the number of unusable lines, with the delimiter that parses most lines."""
    numbered = [(number, line) for number, line in _read_lines(path) if not re.match(r'"?#(?![,;\t])|sep=.$', line)]
    parses = [[_split_fields(line, delimiter) for _, line in numbered] for delimiter in "\t;, "]
    rows = max(parses, key=lambda rows: sum(len(row) > 2 and any(map(_is_number, row)) for row in rows))
    width = max(widths := Counter(map(len, rows)), key=lambda width: (width > 2, widths[width]), default=0)
    numeric = [i for i in range(width) if 2 * sum(_is_number(row[i]) for row in rows if len(row) > i) >= len(rows)]

    # Title lines have fewer fields than data rows, and a header has a name in a numeric column.
    start = next((number for number, row in enumerate(rows) if len(row) >= width), 0)
    has_header = bool(rows) and any(not _is_number(rows[start][i]) for i in numeric)
    header, start = rows[start] if has_header else [], start + 1 if has_header else 0
    rows, numbered = rows[start:], numbered[start:]
    first, second = _find_word_columns(width, numeric, has_index=header[:1] == [""])
    score_column = _find_score_column(header, rows, [i for i in numeric if i not in (first, second)], second)

    pairs, unusable = [], []
    for (number, _), row in zip(numbered, rows, strict=True):
        # With few columns, an extra cell may come from a decimal comma. With many, the rater count may vary by row.
        has_valid_width = len(row) <= max(width, len(header)) or (
            len(numeric) > 2 and all(map(_is_number, row[width:]))
        )
        if (
            max(score_column, second) < len(row)
            and has_valid_width
            and _is_number(row[score_column])
            and row[first]
            and row[second]
        ):
            pairs.append(Pair(row[first], row[second], _parse_number(row[score_column])))
        else:
            unusable.append(number)
    _report_unusable_lines(path, unusable, len(pairs), "two words and a score")
    return pairs, len(unusable)


def _find_word_columns(width: int, numeric: list[int], has_index: bool) -> tuple[int, int]:
    """Return the indices of the two word columns: the first two of the `width` columns that are not in `numeric`.

    If there are fewer than two, the words are numeric ids: return (1, 2) if `has_index`, and otherwise (0, 1).
    """
    words = [i for i in range(width) if i not in numeric]
    return (words[0], words[1]) if len(words) > 1 else (1, 2) if has_index else (0, 1)


def _find_score_column(header: list[str], rows: list[list[str]], numeric: list[int], last_word: int) -> int:
    """Return the index of the score column, chosen from the column indices `numeric`.

    Prefer a column that is the mean of the others in `rows`, then one that `header` names as a score, and then the
    first one after the column `last_word`.
    """
    named = [
        i
        for i in numeric
        if i < len(header) and _SCORE_NAME.search(header[i]) and not _NOT_SCORE_NAME.search(header[i])
    ]
    candidates = [i for i in numeric if i > last_word] or numeric or [2]
    complete_rows = [row for row in rows if all(i < len(row) and _is_number(row[i]) for i in candidates)]
    if len(candidates) > 2 and complete_rows:
        values = np.array([[_parse_number(row[i]) for i in candidates] for row in complete_rows])
        for index, column in zip(candidates, values.T, strict=True):
            if np.allclose(column, values.mean(axis=1), atol=ROUNDING_ERROR):
                return index
    return (named or candidates)[0]


def _parse_number(text: str) -> float:
    return float(text.replace(",", "."))


def _split_fields(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []
    while fields and not fields[-1]:  # spreadsheets pad rows
        fields.pop()
    return fields


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?", text))


def _read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Return the number and the text of each non-blank line of `path`."""
    return (
        (number, line.rstrip().lstrip(" "))
        for number, line in enumerate(archives.iter_text_lines(path), 1)
        if line.strip(" \t\xa0,;")
    )


def _report_unusable_lines(path: Path, unusable: list[int], usable_count: int, expected_fields: str) -> None:
    if not usable_count:
        raise CbowError(f"{path} has no line with {expected_fields}.")
    if unusable:
        examples = ", ".join(map(str, unusable[:5])) + ", ..." * (len(unusable) > 5)
        log.warning("%s: skipped %d unusable line(s) without %s: %s.", path, len(unusable), expected_fields, examples)

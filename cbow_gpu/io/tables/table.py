"""The Table interface, and selection of the columns to train on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import regex

from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.recipes.items import EVENT_OPTIONS

SAMPLE_ROW_COUNT = 1000  # rows from which a column's content is inferred
TABLE_BATCH_SIZE = 2048  # rows per batch: DuckDB's vector size
MIN_PROSE_WORDS = 2.5  # mean words per cell: names, locations and labels have fewer
MAX_SAMPLED_CHARACTERS = 300  # per cell
MAX_LISTED_COLUMNS = 30  # in an error message

_WORD_PATTERN = regex.compile(r"\p{L}[\p{L}\p{M}'’]*")

Columns = dict[str, list[Any]]  # a batch of rows, by column name
BatchReader = Callable[[Sequence[str]], Iterator[Any]]  # takes column names, and yields batches of those columns


@dataclass(frozen=True)
class Table:
    name: str  # display name, for error messages
    sample: Columns  # the first SAMPLE_ROW_COUNT rows
    iter_batches: Callable[[Sequence[str]], Iterator[Columns]]  # yields all rows of the named columns
    iter_arrow_batches: Callable[[Sequence[str]], Iterator[dict[str, Any]]] | None = None  # likewise, as Arrow arrays

    def wrap_readers(self, context: Callable[[], AbstractContextManager[None]]) -> "Table":
        def read_batches_in_context(read_batches: BatchReader, names: Sequence[str]) -> Iterator[Any]:
            with context():
                yield from read_batches(names)

        arrow_batches = self.iter_arrow_batches and partial(read_batches_in_context, self.iter_arrow_batches)
        return Table(self.name, self.sample, partial(read_batches_in_context, self.iter_batches), arrow_batches)


def select_columns(table: Table, requested: Sequence[str]) -> list[str]:
    """Return the columns of `table` named in `requested` or, if that is empty, its only prose column."""
    if requested:
        return [resolve_column_name(table, name) for name in requested]
    prose_columns = [name for name, cells in table.sample.items() if is_prose(cells)]
    if len(prose_columns) == 1 or len(table.sample) == 1:
        return prose_columns or list(table.sample)
    problem = f"text in {_format_names(prose_columns)}" if prose_columns else "no column that is recognised as text"
    items_advice = f" If each row is an event, use {EVENT_OPTIONS}; if it is a basket, --separator." * (
        not prose_columns
    )
    raise CbowError(
        f"{table.name} is a table with {problem}. Select one with --column (column=), which may be repeated. "
        f"Its columns are {_format_names(list(table.sample))}.{items_advice}"
    )


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | np.ndarray)


def is_prose(cells: list[Any]) -> bool:
    """Return whether `cells` are mostly letters and average MIN_PROSE_WORDS words or more, or are token lists."""
    if list_cells := [cell for cell in cells if is_list(cell)]:
        tokens = [token for cell in list_cells for token in cell[:MAX_SAMPLED_CHARACTERS]]
        return len(tokens) >= MIN_PROSE_WORDS * len(list_cells) and not any(
            isinstance(token, float | dict | list) for token in tokens
        )
    texts = [cell[:MAX_SAMPLED_CHARACTERS] for cell in cells if isinstance(cell, str) and cell.strip()]
    if not texts:
        return False
    mean_word_count = fmean(sum(bool(_WORD_PATTERN.search(part)) for part in text.split()) for text in texts)
    letter_count = sum(len(word) for text in texts for word in _WORD_PATTERN.findall(text))
    return mean_word_count >= MIN_PROSE_WORDS and 2 * letter_count > sum(map(len, texts))


def resolve_column_name(table: Table, requested: str) -> str:
    """Return the column of `table` named `requested`, ignoring case and outer whitespace if that is unambiguous."""
    matches = [name for name in table.sample if name.strip().casefold() == requested.strip().casefold()]
    if requested in table.sample or len(matches) == 1:
        return requested if requested in table.sample else matches[0]
    hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(requested, table.sample, 1))
    raise CbowError(
        f"{table.name} has no column {requested!r}.{hint} Its columns are {_format_names(list(table.sample))}."
    )


def _format_names(names: list[str]) -> str:
    ellipsis = ", ..." if len(names) > MAX_LISTED_COLUMNS else ""
    return ", ".join(repr(name[:60]) for name in names[:MAX_LISTED_COLUMNS]) + ellipsis

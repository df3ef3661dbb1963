"""Conversion of table cells, or any strings, to documents."""

import numbers
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain
from typing import Any

from cbow_gpu.corpus.documents import END_OF_DOCUMENT, Documents
from cbow_gpu.io.keys import is_missing
from cbow_gpu.io.tables.table import TABLE_BATCH_SIZE, Table, is_list, select_columns
from cbow_gpu.runtime.errors import CbowError


def iter_cells(table: Table, columns: Sequence[str]) -> Iterator[Any]:
    """Yield the cells of `columns` in `table`, in row-major order. Each cell is one document."""
    batches = (batch.values() for batch in table.iter_batches(columns))
    return chain.from_iterable(chain.from_iterable(zip(*batch, strict=True)) for batch in batches)


def iter_row_values(table: Table, requested_columns: Sequence[str]) -> Iterator[Any]:
    """Yield one value per row of `table`, including missing values. Multiple `requested_columns` are joined."""
    for batch in table.iter_batches(select_columns(table, requested_columns)) if table.sample else ():
        first, *others = batch.values()
        yield from map(_join_cells, first, *others) if others else first


def _join_cells(*cells: Any) -> str:
    return "\n".join(cell_to_string(cell, "A multi-column row") for cell in cells if not is_missing(cell))


def cells_to_documents(cells: Iterable[Any], source: str) -> Iterator[Documents]:
    """Yield `cells` as batches of documents, skipping missing values. `source` names them in error messages."""
    for batch in batched(cells, TABLE_BATCH_SIZE):
        try:
            yield join_documents(batch)
        except TypeError:  # `batch` contains a non-string
            present = [cell for cell in batch if not is_missing(cell)]
            if lists := [cell for cell in present if is_list(cell)]:
                yield lists
            if others := [cell_to_string(cell, source) for cell in present if not is_list(cell)]:
                yield join_documents(others)


def join_documents(texts: Sequence[str]) -> str:
    joined = END_OF_DOCUMENT.join(texts) + END_OF_DOCUMENT
    if joined.count(END_OF_DOCUMENT) > len(texts):
        return join_documents([text.replace(END_OF_DOCUMENT, " ") for text in texts])
    return joined.replace("\r\n", "\n").replace("\r", "\n") if "\r" in joined else joined


def cell_to_string(cell: Any, source: str) -> str:
    """Convert `cell` to a string. Numbers are accepted, since spreadsheets and parsers convert numeric text.

    `source` names the cell's origin in the error message for an unsupported type.
    """
    if isinstance(cell, str | numbers.Number):
        return str(cell)
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    raise CbowError(f"{source} must contain texts or lists of tokens, got {repr(cell)[:60]}.")

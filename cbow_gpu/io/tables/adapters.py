"""Table adapters for in-memory data: pandas and Polars frames, Arrow objects, and iterables of dictionaries."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from typing import Any

from cbow_gpu.io.keys import is_missing
from cbow_gpu.io.tables.table import SAMPLE_ROW_COUNT, TABLE_BATCH_SIZE, BatchReader, Columns, Table
from cbow_gpu.runtime.errors import CbowError

ARROW_BATCH_SIZE = 1 << 17  # rows per batch passed to DuckDB


def convert_to_table(source: Any) -> Table | None:
    """Return `source` as a Table if it is a data frame or a tabular Arrow object, or else None.

    A single column, such as a pandas Series, is not a table.
    """
    if hasattr(source, "iloc"):
        return _wrap_pandas_frame(source) if source.ndim == 2 else None
    if hasattr(source, "collect_schema"):  # Polars, eager or lazy
        source = source.lazy().collect()
    if hasattr(source, "scanner"):  # a pyarrow dataset
        source = source.scanner().to_reader()
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype") and not hasattr(source, "chunks"):
        import pyarrow

        stream = iter(pyarrow.RecordBatchReader.from_stream(source))
        first_batches = list(islice(filter(len, stream), 1))  # a stream can be read only once
        return wrap_arrow_batches("The table", first_batches, lambda _: chain(first_batches, stream))
    return None


def wrap_arrow_batches(name: str, first_batches: list[Any], read_batches: BatchReader) -> Table:
    """Return a Table over `read_batches`, which yields the Arrow record batches of the given top-level columns.

    `first_batches` contains the first record batch, or is empty if the table has no rows. `name` identifies the table
    in error messages.
    """
    parent_columns = {
        name: parent
        for batch in first_batches
        for parent in batch.schema.names
        for name in _flatten_columns(batch.select([parent]))
    }

    def iter_arrow_batches(names: Sequence[str]) -> Iterator[dict[str, Any]]:
        for batch in read_batches(list(dict.fromkeys(parent_columns[name] for name in names))):
            columns = _flatten_columns(batch)
            yield {name: columns[name] for name in names}

    def iter_batches(names: Sequence[str]) -> Iterator[Columns]:
        for columns in iter_arrow_batches(names):
            for start in range(0, len(columns[names[0]]), TABLE_BATCH_SIZE):
                yield {name: cells.slice(start, TABLE_BATCH_SIZE).to_pylist() for name, cells in columns.items()}

    sample = {
        name: _convert_sample(cells)
        for batch in first_batches
        for name, cells in _flatten_columns(batch.slice(0, SAMPLE_ROW_COUNT)).items()
    }
    return Table(name, sample, iter_batches, iter_arrow_batches)


def _convert_sample(cells: Any) -> list[Any]:
    """Return `cells` as a list. Temporal values become None: they are not text, and may need other libraries."""
    import pyarrow

    return [None] * len(cells) if pyarrow.types.is_temporal(cells.type) else cells.to_pylist()


def _flatten_columns(batch: Any) -> dict[str, Any]:
    """Return the columns of `batch` by name, with each struct field as a column `outer.inner`."""
    import pyarrow

    table = pyarrow.Table.from_batches([batch])
    while any(pyarrow.types.is_struct(column_type) for column_type in table.schema.types):
        table = table.flatten()
    return dict(zip(table.column_names, table.columns, strict=True))


def _wrap_pandas_frame(frame: Any) -> Table:
    """Return a Table over `frame`. Converting it to Arrow would copy every column, and fail on mixed types."""
    column_indices = {str(name): index for index, name in reversed(list(enumerate(frame.columns)))}

    def read_rows(start: int, row_count: int, names: Sequence[str]) -> Columns:
        return {name: frame.iloc[start : start + row_count, column_indices[name]].tolist() for name in names}

    def iter_batches(names: Sequence[str]) -> Iterator[Columns]:
        return (read_rows(start, TABLE_BATCH_SIZE, names) for start in range(0, len(frame), TABLE_BATCH_SIZE))

    def iter_arrow_batches(names: Sequence[str]) -> Iterator[dict[str, Any]]:
        for start in range(0, len(frame), ARROW_BATCH_SIZE):
            yield {
                name: convert_to_arrow(frame.iloc[start : start + ARROW_BATCH_SIZE, column_indices[name]])
                for name in names
            }

    sample = read_rows(0, SAMPLE_ROW_COUNT, sorted(column_indices, key=column_indices.__getitem__))
    return Table("The data frame", sample, iter_batches, iter_arrow_batches)


def convert_to_arrow(cells: Any) -> Any:
    """Return `cells`, a list or a pandas Series, as an Arrow array. Mixed types are converted to strings."""
    import pyarrow

    try:
        return pyarrow.array(cells, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError):
        return pyarrow.array([None if is_missing(cell) else str(cell) for cell in cells], pyarrow.string())


def wrap_rows(rows: Iterator[Any]) -> Table:
    sample_rows = list(islice(rows, SAMPLE_ROW_COUNT))

    def transpose_rows(batch: Sequence[Any], names: Sequence[Any]) -> Columns:
        if invalid_rows := [row for row in batch if not isinstance(row, Mapping)]:
            raise CbowError(f"Every row of a table must be a dictionary, got {repr(invalid_rows[0])[:60]}.")
        return {str(name): [row.get(name) for row in batch] for name in names}

    def iter_batches(names: Sequence[str]) -> Iterator[Columns]:
        for batch in batched(chain(sample_rows, rows), TABLE_BATCH_SIZE):
            yield transpose_rows(batch, [keys[name] for name in names])

    keys = {str(key): key for row in sample_rows if isinstance(row, Mapping) for key in row}
    return Table("The list of rows", transpose_rows(sample_rows, list(keys.values())), iter_batches)

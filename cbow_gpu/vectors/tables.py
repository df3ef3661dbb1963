"""Writing Arrow tables as Parquet or CSV, a batch at a time, so that the output may be larger than memory."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import csv, parquet

from cbow_gpu.io import files
from cbow_gpu.io.keys import Key
from cbow_gpu.io.tables.writer import build_key_array, escape_cell
from cbow_gpu.vectors.search import TopKResult

ROW_GROUP_BYTES = 1 << 24  # Parquet readers are slow on many small row groups


def build_key_column(keys: Sequence[Key]) -> pyarrow.Array:
    """Return `keys` as an Arrow array: of strings if any key is a string, and otherwise of integer ids."""
    return pyarrow.array(list(map(str, keys)) if any(isinstance(key, str) for key in keys) else build_key_array(keys))


def write_vectors(path: Path, batches: Iterable[np.ndarray], keys: Sequence[Key] | None = None) -> None:
    """Write `batches` (N, D) to the Parquet file `path`, as the column `vector`.

    `keys`, if given, is written as the column `key`, and requires exactly one batch.
    """
    key_columns = {} if keys is None else {"key": build_key_column(keys)}
    columns = (pyarrow.FixedSizeListArray.from_arrays(batch.ravel(), batch.shape[1]) for batch in batches)
    tables = (pyarrow.table(key_columns | {"vector": column}) for column in columns)
    _write_batches(path, tables, is_csv=False, use_dictionary=False)


def write_neighbours(path: Path, keys: Sequence[Key], results: Iterable[TopKResult]) -> None:
    """Write the columns key, neighbour, rank and score to `path`. `results` are for consecutive batches of `keys`."""
    is_csv, key_column = path.suffix.lower() == ".csv", build_key_column(keys)
    _write_batches(path, _tabulate_neighbours(_escape_column(key_column) if is_csv else key_column, results), is_csv)


def write_table(path: Path, batches: Iterator[pyarrow.Table]) -> None:
    """Write `batches` to the Parquet or CSV file `path`. In CSV, text cells and column names are escaped."""
    if is_csv := path.suffix.lower() == ".csv":
        batches = (
            pyarrow.table(list(map(_escape_column, table.columns)), list(map(escape_cell, table.column_names)))
            for table in batches
        )
    _write_batches(path, batches, is_csv)


def _tabulate_neighbours(keys: pyarrow.Array, results: Iterable[TopKResult]) -> Iterator[pyarrow.Table]:
    start = 0
    for rows, scores in results:
        queries, ranks = entries = np.nonzero(scores > -np.inf)
        columns = {"key": keys.take(start + queries), "neighbour": keys.take(rows[entries])}
        yield pyarrow.table(columns | {"rank": (ranks + 1).astype(np.int32), "score": scores[entries]})
        start += len(rows)


def _escape_column(column: pyarrow.Array) -> pyarrow.Array:
    is_text = column.type == pyarrow.string()
    return pyarrow.array(map(escape_cell, column.to_pylist()), column.type) if is_text else column


def _write_batches(path: Path, batches: Iterator[pyarrow.Table], is_csv: bool, **writer_options: bool) -> None:
    pending, byte_count, writer_class = [next(batches)], 0, csv.CSVWriter if is_csv else parquet.ParquetWriter
    with (
        files.write_atomically(path) as temporary,
        writer_class(str(temporary), pending[0].schema, **writer_options) as writer,
    ):
        for batch in batches:
            if byte_count > ROW_GROUP_BYTES:
                writer.write_table(pyarrow.concat_tables(pending))
                pending, byte_count = [], 0
            pending.append(batch)
            byte_count += batch.nbytes
        writer.write_table(pyarrow.concat_tables(pending))

"""The formats that hold keys and vectors as columns: npz, Parquet and CSV."""

import csv
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from cbow_gpu.io.keys import Key
from cbow_gpu.io.tables.writer import unescape_cell
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.formats.rows import KeyedRows


def read_npz(path: Path, limit: int | None) -> KeyedRows:
    """Read at most `limit` rows of the arrays `words` and `vectors` in `path`."""
    try:
        with np.load(path) as archive:
            keys, matrix = archive["words"], archive["vectors"].astype(np.float32, copy=False)
        if keys.dtype.kind not in "iuU" or matrix.ndim != 2 or keys.shape != matrix.shape[:1]:
            raise ValueError(f"words has dtype {keys.dtype} and shape {keys.shape}; vectors has shape {matrix.shape}")
        return keys[:limit].tolist(), matrix if limit is None else matrix[:limit].copy()
    except Exception as error:  # corruption raises many exception types
        raise CbowError(f"{path} is not a valid npz file with the arrays `words` and `vectors` ({error}).") from error


def read_parquet(path: Path, limit: int | None) -> KeyedRows:
    """Read at most `limit` rows of the columns `key` and `vector` in `path`."""
    try:
        from pyarrow import dataset

        source = dataset.dataset(str(path.resolve()), format="parquet")
        table = source.head(source.count_rows() if limit is None else limit, columns=["key", "vector"])
        values = table["vector"].combine_chunks().flatten().to_numpy().astype(np.float32)
        return table["key"].to_pylist(), values.reshape(len(table), -1)
    except Exception as error:
        cause = str(error).partition("\n")[0][:120]
        raise CbowError(f"{path} is not a valid Parquet file with the columns `key` and `vector` ({cause}).") from error


def read_csv(name: str, lines: Iterable[str], limit: int | None) -> KeyedRows:
    """Read at most `limit` rows from `lines` of the CSV file `name`, which begin with the header `key,0,1,...`."""
    keys: list[Key] = []
    values, rows = bytearray(), filter(None, csv.reader(f"{line}\n" for line in lines))
    try:
        dim = len(next(rows)) - 1
        for key, *numbers in islice(rows, limit):
            keys.append(unescape_cell(key))
            values += np.array(numbers, np.float32).reshape(dim).tobytes()
    except (ValueError, csv.Error) as error:
        raise CbowError(f"{name} is truncated or corrupt near row {len(keys):,}: {str(error)[:120]}.") from error
    return keys, np.frombuffer(values, np.float32).reshape(-1, dim)

"""Grouping of event tables into one item list per user. DuckDB sorts the events, spilling to disk if necessary."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import duckdb
import numpy as np
import pyarrow
from pyarrow import compute, types

from cbow_gpu.corpus.documents import ReadOptions, ReadReport
from cbow_gpu.corpus.events.times import build_timestamp_sql
from cbow_gpu.corpus.sharding import Shard
from cbow_gpu.io.keys import Key
from cbow_gpu.io.tables.adapters import ARROW_BATCH_SIZE, convert_to_arrow
from cbow_gpu.io.tables.readers import DUCKDB_CONFIG
from cbow_gpu.io.tables.table import Table, resolve_column_name
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.settings.stats import MISSING_VALUE_MARKERS

MEMORY_LIMIT = "700MB"  # for storing and sorting the events; the excess spills to TMPDIR
THREAD_COUNT = 2  # each additional thread would need part of MEMORY_LIMIT
_UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

# `group_key` is stored as a hash, which also shuffles the users. A time is either `time_text` or `seconds`; `exact`
# orders integers that round to the same DOUBLE. `rowid` is the row's index in the input.
_CREATE_TABLES = (
    "CREATE TABLE events (group_key UBIGINT, item VARCHAR, time_text VARCHAR, seconds DOUBLE, exact BIGINT); "
    "CREATE TABLE names (name VARCHAR)"
)
_INSERT_EVENTS = (
    "INSERT INTO events SELECT hash(group_key), item, time_text, seconds, exact FROM batch "
    "WHERE hash(group_key) % ? = ?"
)
_INSERT_GROUP_KEYS = "INSERT INTO names SELECT DISTINCT group_key FROM batch"
_SELECT_GROUP_KEYS = "SELECT min(name) FROM names GROUP BY hash(name) ORDER BY hash(name)"
_KEY_SEPARATOR = "\x1f"


def group_events(
    tables: Iterable[Table], options: ReadOptions, shard: Shard, report: ReadReport
) -> Iterator[list[list[Key]]]:
    """Yield batches of item lists, one per group in `shard`, sorted by time and then by row order in `tables`.

    `options` names the item, group and time columns. `report` receives the item column's name, the number of incomplete
    rows and, if requested, the group keys.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        config: dict[str, Any] = DUCKDB_CONFIG | {
            "temp_directory": directory,
            "memory_limit": MEMORY_LIMIT,
            "threads": THREAD_COUNT,
        }
        try:
            with duckdb.connect(config=config) as database:
                database.execute(f"SET enable_progress_bar = false; SET TimeZone = 'UTC'; {_CREATE_TABLES}")
                items_are_integers, *keys_are_integers = _insert_events(database, tables, options, shard, report)
                if options.collect_group_keys:
                    report.group_keys = _fetch_group_keys(
                        database, dict(zip(options.group_by, keys_are_integers, strict=True))
                    )
                item = "item::BIGINT" if items_are_integers else "item"
                seconds = build_timestamp_sql(database, options.order_by or "")
                order = (
                    f"group_key, coalesce(seconds, {seconds}), coalesce(exact, try_cast(time_text AS BIGINT)), rowid"
                )
                rows = database.sql(f"SELECT group_key, {item} FROM events ORDER BY {order}")
                yield from _split_by_group(rows.to_arrow_reader(ARROW_BATCH_SIZE))
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            cause = str(error).partition("\n")[0][:200]
            raise CbowError(
                f"Cannot sort the events in {directory} ({cause}). Set TMPDIR to a directory with more free space."
            ) from error


def _insert_events(
    database: Any, tables: Iterable[Table], options: ReadOptions, shard: Shard, report: ReadReport
) -> list[bool]:
    """Insert into `database` the events of `tables` whose group belongs to `shard`.

    `options` names the columns, and `report` receives the item column's name and the number of incomplete rows. Return
    whether the item column, and then each group column, contains only integers.
    """
    are_integers, row_count, complete_count = np.ones(1 + len(options.group_by), bool), 0, 0
    for table in tables:
        if not table.sample:
            continue
        group_columns = [resolve_column_name(table, name) for name in options.group_by]
        time_columns = [resolve_column_name(table, options.order_by)] if options.order_by else []
        item = _find_item_column(table, options, [*group_columns, *time_columns])
        report.columns[item] = None
        for columns in _coalesce_batches(table, list(dict.fromkeys([item, *group_columns, *time_columns]))):
            items, *names = (_convert_ids(columns[name], name) for name in (item, *group_columns))
            are_integers &= [ids.type == pyarrow.int64() or ids.null_count == len(ids) for ids in (items, *names)]
            group_key = compute.binary_join_element_wise(*map(_cast_to_string, names), _KEY_SEPARATOR)
            time = _convert_times(
                columns[time_columns[0]] if time_columns else pyarrow.array(np.zeros(len(items))), "".join(time_columns)
            )
            batch = pyarrow.table({"group_key": group_key, "item": _cast_to_string(items)} | time)
            has_time = compute.field("time_text").is_valid() | compute.field("seconds").is_valid()
            batch = batch.filter(compute.field("group_key").is_valid() & compute.field("item").is_valid() & has_time)
            row_count, complete_count = row_count + len(items), complete_count + len(batch)
            database.register("batch", batch).execute(_INSERT_EVENTS, [shard.rank_count, shard.rank])
            if options.collect_group_keys:
                database.execute(_INSERT_GROUP_KEYS)
    if row_count and not complete_count:
        raise CbowError(
            f"All {row_count:,} rows lack an item, a group or a time. "
            "Check that the --column, --group-by and --order-by columns are not empty: "
            f"{', '.join(map(repr, [item, *group_columns, *time_columns]))}."
        )
    report.incomplete_row_count = row_count - complete_count
    return are_integers.tolist()


def _fetch_group_keys(database: Any, are_integers: dict[str, bool]) -> Any:
    names = database.sql(_SELECT_GROUP_KEYS).to_arrow_reader(ARROW_BATCH_SIZE).read_all().column(0)
    parts = compute.split_pattern(names, _KEY_SEPARATOR, max_splits=len(are_integers) - 1)
    return pyarrow.table(
        {
            column: compute.list_element(parts, index).cast("int64" if is_integer else "string")
            for index, (column, is_integer) in enumerate(are_integers.items())
        }
    )


def _find_item_column(table: Table, options: ReadOptions, excluded: list[str]) -> str:
    requested = [resolve_column_name(table, name) for name in options.columns]
    candidates = requested or [name for name in table.sample if name not in excluded]
    if len(candidates) != 1:
        listed = ", ".join(repr(name[:60]) for name in candidates or table.sample)
        detail = f"--column was given {len(requested)} times:" if requested else f"{table.name} has"
        raise CbowError(f"With --group-by, one --column must name the item. {detail} {listed}.")
    return candidates[0]


def _coalesce_batches(table: Table, names: list[str]) -> Iterator[Any]:
    """Yield the columns `names` of `table` as large Arrow tables, to amortise the cost of each SQL statement."""
    converted = (
        {name: convert_to_arrow(cells) for name, cells in columns.items()} for columns in table.iter_batches(names)
    )
    batches = table.iter_arrow_batches(names) if table.iter_arrow_batches else converted
    pending: list[Any] = []
    for batch in chain(map(pyarrow.table, batches), [None]):
        if pending and (
            batch is None or batch.schema != pending[0].schema or sum(map(len, pending)) >= ARROW_BATCH_SIZE
        ):
            combined, pending, max_rows = pyarrow.concat_tables(pending), [], 2 * ARROW_BATCH_SIZE
            yield from (combined.slice(start, max_rows) for start in range(0, len(combined), max_rows))
        pending.append(batch)


def _decode_column(cells: Any, name: str) -> Any:
    if types.is_dictionary(cells.type):
        cells = cells.cast(pyarrow.dictionary(cells.type.index_type, _replace_view_type(cells.type.value_type)))
        cells = cells.cast(cells.type.value_type)
    if types.is_nested(cells.type):
        raise CbowError(f"With --group-by, each cell of column {name!r} must hold one value, got type {cells.type}.")
    return cells.cast(_replace_view_type(cells.type))


def _replace_view_type(arrow_type: Any) -> Any:
    """Return `arrow_type`, with string for string_view: Polars uses views, which few Arrow functions support."""
    return pyarrow.string() if types.is_string_view(arrow_type) else arrow_type


def _convert_ids(cells: Any, name: str) -> Any:
    """Return the `cells` of column `name` as ids: int64 if all are integral, and strings if they are binary.

    Floats are converted too, since an integer column with a missing value is often stored as floats.
    """
    cells = _decode_column(cells, name)
    if types.is_floating(cells.type):
        cells = compute.if_else(compute.is_nan(cells), None, cells)
    if types.is_floating(cells.type) or types.is_integer(cells.type):
        with suppress(pyarrow.ArrowInvalid):
            return cells.cast(pyarrow.int64())
    if isinstance(cells.type, pyarrow.BaseExtensionType) or "binary" in str(cells.type):  # typically UUIDs
        values = (
            cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells.to_pylist()
        )
        return convert_to_arrow([None if value is None else str(value) for value in values])
    return cells


def _cast_to_string(cells: Any) -> Any:
    if types.is_integer(cells.type):
        return cells.cast(pyarrow.string())
    text = compute.utf8_trim_whitespace(cells.cast(pyarrow.string()))
    return compute.if_else(
        compute.is_in(compute.utf8_lower(text), pyarrow.array(["", *MISSING_VALUE_MARKERS])), None, text
    )


def _convert_times(cells: Any, name: str) -> dict[str, Any]:
    """Convert the `cells` of time column `name` to the events table's `time_text`, `seconds` and `exact`."""
    cells, nulls = _decode_column(cells, name), pyarrow.nulls(len(cells))
    time_text, seconds, exact = (
        nulls.cast(arrow_type) for arrow_type in (pyarrow.string(), pyarrow.float64(), pyarrow.int64())
    )
    if types.is_date(cells.type):
        cells = cells.cast(pyarrow.timestamp("ms"))
    if types.is_timestamp(cells.type) or types.is_duration(cells.type):
        exact = cells.cast(pyarrow.int64())
        seconds = compute.divide(exact.cast(pyarrow.float64(), safe=False), _UNITS_PER_SECOND[cells.type.unit])
    elif types.is_signed_integer(cells.type):
        exact, seconds = cells.cast(pyarrow.int64()), cells.cast(pyarrow.float64(), safe=False)
    elif types.is_floating(cells.type):
        seconds = compute.if_else(compute.is_nan(cells), None, cells).cast(pyarrow.float64())
    else:
        time_text = _cast_to_string(cells)
    return {"time_text": time_text, "seconds": seconds, "exact": exact}


def _split_by_group(batches: Iterable[Any]) -> Iterator[list[list[Key]]]:
    partial_history: list[Key] = []
    last_group = None
    for batch in filter(len, batches):
        groups, items = batch.column(0).to_numpy(), batch.column(1).to_numpy(zero_copy_only=False).tolist()
        starts = (np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()
        lists = [items[start:stop] for start, stop in zip([0, *starts], [*starts, len(items)], strict=True)]
        if groups[0] == last_group:
            partial_history += lists.pop(0)
        *histories, partial_history = partial_history, *lists
        last_group = groups[-1]
        yield histories
    yield [partial_history]

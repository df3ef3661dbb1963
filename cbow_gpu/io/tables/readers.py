"""Table file readers. DuckDB parses CSV and JSON, and detects delimiters and title rows; Arrow reads the rest."""

import codecs
import glob
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from cbow_gpu.io import archives, files, filetypes
from cbow_gpu.io.tables.adapters import wrap_arrow_batches
from cbow_gpu.io.tables.table import SAMPLE_ROW_COUNT, TABLE_BATCH_SIZE, Table, is_prose
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.threads import exhaust_iterator

CSV, JSON = "a CSV table", "JSON"
FORMAT_BY_EXTENSION = {
    ".csv": CSV,
    ".tsv": CSV,
    ".json": JSON,
    ".jsonl": JSON,
    ".ndjson": JSON,
    ".parquet": filetypes.PARQUET,
    ".arrow": filetypes.ARROW,
    ".feather": filetypes.ARROW,
}
MAX_ROW_BYTES = 8 << 20  # DuckDB's buffer sizes are multiples of this
MAX_TITLE_ROWS = 10
MIN_DELIMITED_FRACTION = 0.3  # of lines that contain a delimiter: multi-line cells add lines without one

_JSON_START = rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"\n]*"\s*:'
_DELIMITER = r"""\S\t|[;|]\S|,(?![\s'”’_]|"(\s|$)|\d{3}\b|--|—)."""
_NAME = r'"?[^\W\d][\w./#()-]*( [\w./#()-]+){0,3}"?'
_HEADER = rf"({_NAME})?([,;\t|]{_NAME})+"
_SINGLE_CELL = r'\w+|"([^"]|"")*"?'
_LOOSE_HEADER = rf"{_SINGLE_CELL}|\w+(, \w+)+"  # a single column, or names separated by a comma and a space
_NON_TABLE_ADVICE = "If each line is a basket, set --separator. If it is plain text, change its extension to .txt."
_BLANK_LINE = re.compile(r"\n +(?=\n)")
# Extension downloads are disabled. One thread is as fast as the corpus scan, and each extra thread allocates buffers.
DUCKDB_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}

MemberDecoder = Callable[[archives.Member], Iterable[str]]


def detect_table_format(member: archives.Member, has_columns: bool) -> str | None:
    """Return the table format of `member`, or None if it is not a table. If `has_columns`, text defaults to CSV."""
    if file_format := filetypes.detect_binary_format(member.first_buffer):
        return file_format if file_format in (filetypes.PARQUET, filetypes.ARROW) else None
    if re.match(_JSON_START, member.first_buffer):
        return JSON
    return FORMAT_BY_EXTENSION.get(archives.get_format_extension(member.path), CSV if has_columns else None)


@contextmanager
def open_table(
    member: archives.Member, file_format: str, requested_columns: Sequence[str], decode: MemberDecoder | None
) -> Iterator[Table | Path]:
    """Yield `member` as a Table or, for a CSV file that contains plain text, the path of that text in UTF-8.

    `file_format` selects the parser. `requested_columns`, the columns that the user named, are used to detect a CSV
    header and nested JSON rows. `decode` converts `member` to text, and is None if it needs no decoding.
    """
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        path = _materialize_file(member, directory, decode if file_format in (CSV, JSON) else None)
        translate_errors = partial(_translate_table_errors, member.name, path, file_format)
        with translate_errors():
            opened: Table | Path
            if file_format in (filetypes.PARQUET, filetypes.ARROW):
                opened = (_open_parquet if file_format == filetypes.PARQUET else _open_arrow)(member.name, path)
            else:
                import duckdb

                database = stack.enter_context(
                    duckdb.connect(config=DUCKDB_CONFIG | {"temp_directory": str(directory)})
                )
                database.execute("SET enable_progress_bar = false")
                opened = (_open_json if file_format == JSON else _open_csv)(
                    member.name, path, database, requested_columns
                )
        yield opened.wrap_readers(translate_errors) if isinstance(opened, Table) else opened


@contextmanager
def _translate_table_errors(name: str, path: Path, file_format: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (isinstance(error, OSError) or re.match(r"_?duckdb|pyarrow", type(error).__module__)):
            raise
        raise _make_read_error(name, path, file_format, error) from error


def _materialize_file(member: archives.Member, directory: Path, decode: MemberDecoder | None) -> Path:
    """Return the path of `member` if it is directly readable, or else of a decompressed UTF-8 copy in `directory`.

    If `decode` is not None, a copy is always written, from the text that `decode(member)` yields.
    """
    path = Path(member.path)
    if (
        decode is None
        and not member.archive
        and path.is_file()
        and member.first_buffer.startswith(files.read_magic_bytes(path))
    ):
        return path.resolve()
    with files.translate_write_errors(directory), (directory / "table").open("wb") as copy:
        buffers = (_BLANK_LINE.sub("\n", text).encode() for text in decode(member)) if decode else member.buffers
        copy.writelines(buffers)
    return directory / "table"


def needs_decoding(member: archives.Member, encoding: str, skips_bad_bytes: bool) -> bool:
    """Return whether `member` must be decoded for DuckDB, as always if `skips_bad_bytes` or `encoding` is not UTF-8.

    DuckDB requires valid UTF-8 with one newline style, no byte order mark and no lines that contain only spaces.
    """
    has_bom = member.first_buffer.startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE))
    has_irregular_lines = b"\r" in member.first_buffer or re.search(rb"\n +\n", member.first_buffer) is not None
    return encoding != "utf-8" or skips_bad_bytes or has_bom or has_irregular_lines


def _make_read_error(name: str, path: Path, file_format: str, error: Exception) -> CbowError:
    if file_format in (CSV, JSON):
        # A decoding error is the more specific cause, so it is raised if there is one.
        exhaust_iterator(files.decode_buffers(name, files.iter_byte_range(path, 0, path.stat().st_size)))
    lines = [line for line in str(error).replace(str(path), name).splitlines() if line.strip()]
    cause = "; ".join(line[:160].rstrip(".") for line in lines[:3] if not line.startswith(("Possible", "LINE", "Try")))
    advice = f" {_NON_TABLE_ADVICE}" if file_format == CSV else ""
    return CbowError(f"Cannot read {name} as {file_format}: {cause}.{advice}")


def _open_parquet(name: str, path: Path) -> Table:
    from pyarrow import parquet

    def read_batches(columns: Sequence[str] | None) -> Iterator[Any]:
        with parquet.ParquetFile(path, buffer_size=files.BUFFER_SIZE, pre_buffer=False) as file:
            yield from file.iter_batches(TABLE_BATCH_SIZE, columns=columns, use_threads=False)

    return wrap_arrow_batches(name, list(islice(read_batches(None), 1)), read_batches)


def _open_arrow(name: str, path: Path) -> Table:
    from pyarrow import OSFile, ipc

    def read_batches(_: object) -> Iterator[Any]:
        with OSFile(str(path)) as file:
            if files.read_magic_bytes(path).startswith(b"ARROW1"):
                reader = ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from ipc.open_stream(file)

    return wrap_arrow_batches(name, list(islice(filter(len, read_batches(None)), 1)), read_batches)


def _open_json(name: str, path: Path, database: Any, requested_columns: Sequence[str]) -> Table:
    """Return the JSON file at `path` as a Table called `name`, read through the DuckDB connection `database`.

    Types are inferred from the first rows. Only selected columns are read, and scalars as strings, so that later rows
    may have other types.

    If the file is one object with a nested list of rows, those rows form the table, unless the outer object has one of
    `requested_columns` or, if none are requested, a prose column.
    """
    options = {"maximum_object_size": max(MAX_ROW_BYTES, _get_wrapper_object_size(path)), "hive_partitioning": False}
    relation = database.read_json(glob.escape(str(path)), map_inference_threshold=-1, **options)
    types = {column: str(column_type) for column, column_type in zip(relation.columns, relation.types, strict=True)}
    if (nested_rows := _unnest_rows(relation)) is not None:
        outer_sample = _wrap_relation(name, relation).sample  # it may be one record with a nested list
        if not (
            outer_sample.keys() & set(requested_columns)
            if requested_columns
            else any(map(is_prose, outer_sample.values()))
        ):
            return _wrap_relation(name, nested_rows)
    if relation.columns == ["json"]:  # top-level strings or lists
        return _wrap_relation(name, relation)
    types = {
        column: sql_type if sql_type.endswith((")", "]")) and "JSON" not in sql_type else "VARCHAR"
        for column, sql_type in types.items()
    }

    def read_batches(columns: Sequence[str]) -> Iterator[Any]:
        selected_types = {column: types[column] for column in columns}
        return _iter_record_batches(database.read_json(glob.escape(str(path)), columns=selected_types, **options))

    return wrap_arrow_batches(
        name, list(islice(_iter_record_batches(relation.limit(SAMPLE_ROW_COUNT)), 1)), read_batches
    )


def _get_wrapper_object_size(path: Path) -> int:
    """Return the size of `path` if it is one JSON object, which cannot be streamed; 0 for JSON Lines or an array."""
    prefix = b"".join(files.iter_byte_range(path, 0, files.BUFFER_SIZE)).lstrip()
    return path.stat().st_size if prefix.startswith(b"{") and not re.search(rb"\}\s*\n\{", prefix) else 0


def _unnest_rows(relation: Any) -> Any:
    """Return the nested rows if `relation` is one object like {"version": 1, "data": [{...}, ...]}, or else None."""
    list_columns = [
        index
        for index, sql_type in enumerate(map(str, relation.types), 1)
        if sql_type.startswith("STRUCT") and sql_type.endswith("[]")
    ]
    if len(list_columns) == 1 and len(relation.limit(2).project("1").fetchall()) == 1:
        return relation.project(f"unnest(#{list_columns[0]}, max_depth := 2)")
    return None


def _open_csv(name: str, path: Path, database: Any, requested_columns: Sequence[str]) -> Table | Path:
    """Return the CSV file at `path` as a Table of strings (007 is not parsed as 7), or `path` if it is plain text.

    The DuckDB connection `database` parses it, and `name` identifies it in error messages. If `requested_columns` is
    not empty, the file is always treated as a table.
    """
    import duckdb

    read_csv = partial(
        database.read_csv,
        glob.escape(str(path)),
        quotechar='"',
        comment="",
        all_varchar=True,
        hive_partitioning=False,
        max_line_size=MAX_ROW_BYTES,
        buffer_size=MAX_ROW_BYTES,
    )
    lines = _read_sample_lines(name, path)
    is_table = bool(requested_columns) or _is_delimited(lines)
    if not is_table and not re.fullmatch(_LOOSE_HEADER, lines[0]):
        return path
    try:
        skip_options = _detect_title_rows(read_csv)
        table = _wrap_relation(name, read_csv(header=True, **skip_options))
    except duckdb.Error:
        if is_table:
            raise
        return path
    if _is_headerless(table, requested_columns):
        table = _wrap_relation(name, read_csv(header=False, **skip_options))
    if len(table.sample) > 1 or requested_columns or re.fullmatch(_SINGLE_CELL, lines[0]):
        return table
    if is_table:
        raise CbowError(f"{name} has inconsistent column counts. {_NON_TABLE_ADVICE}")
    return path


def _read_sample_lines(name: str, path: Path) -> list[str]:
    lines = files.iter_lines(
        files.decode_buffers(name, files.iter_byte_range(path, 0, files.BUFFER_SIZE), errors="ignore")
    )
    return list(islice(filter(str.strip, lines), SAMPLE_ROW_COUNT)) or [""]


def _is_delimited(lines: list[str]) -> bool:
    """Return whether `lines` appear to be a table, possibly malformed. In prose, a space follows each comma."""
    delimited_count = sum(bool(re.search(_DELIMITER, line)) for line in lines)
    return delimited_count > MIN_DELIMITED_FRACTION * len(lines) or any(
        re.fullmatch(_HEADER, line) for line in lines[:MAX_TITLE_ROWS]
    )


def _detect_title_rows(read_csv: Callable[..., Any]) -> dict[str, int]:
    """Return the `read_csv` options that skip title rows padded with empty cells. DuckDB skips only unpadded ones."""
    rows = read_csv(header=False).limit(MAX_TITLE_ROWS).fetchall()
    title_count = next((index for index, row in enumerate(rows) if any(row[1:])), 0)
    return {"skiprows": title_count} if title_count else {}


def _is_headerless(table: Table, requested_columns: Sequence[str]) -> bool:
    """Return whether the first row of `table` is data, in which case the columns are column0, column1 and so on.

    If `requested_columns` is not empty, this holds only if all of them are such names and none is in the first row.
    """
    if requested_columns:
        return all(name not in table.sample and re.fullmatch(r"column\d+", name) for name in requested_columns)
    names = list(table.sample)
    has_name_in_cells = any(name in cells for name, cells in table.sample.items() if not is_prose(cells))
    has_sentence = any(is_prose([name]) and is_prose(cells) for name, cells in table.sample.items())
    return has_name_in_cells or (has_sentence and (len(names) < 3 or any(name.isdecimal() for name in names)))


def _wrap_relation(name: str, relation: Any) -> Table:
    def read_batches(columns: Sequence[str]) -> Iterator[Any]:
        projection = ", ".join(f"#{relation.columns.index(column) + 1}" for column in columns)  # prevents SQL injection
        return (batch.rename_columns(list(columns)) for batch in _iter_record_batches(relation.project(projection)))

    return wrap_arrow_batches(
        name, list(islice(_iter_record_batches(relation.limit(SAMPLE_ROW_COUNT)), 1)), read_batches
    )


def _iter_record_batches(relation: Any) -> Iterator[Any]:
    return iter(relation.to_arrow_reader(TABLE_BATCH_SIZE))

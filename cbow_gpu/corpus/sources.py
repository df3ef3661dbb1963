"""The corpus source types: files and directories, a table, raw strings, or token lists."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from cbow_gpu.io import archives, files
from cbow_gpu.io.keys import Key
from cbow_gpu.io.tables.adapters import convert_to_table, wrap_rows
from cbow_gpu.io.tables.table import Table
from cbow_gpu.runtime.errors import CbowError

BYTES_PER_TOKEN = 6  # in English text

CorpusLike = files.StrPath | Iterable[files.StrPath] | Iterable[Iterable[Key]] | Any  # or a table


@dataclass(frozen=True)
class Files:
    paths: list[Path]  # with directories expanded to the files in them
    explicit_paths: frozenset[Path]  # the paths that the user passed, excluding those found in a directory
    include: tuple[str, ...] = ()  # glob patterns for the files in directories and archives


@dataclass(frozen=True)
class Texts:
    texts: Iterator[Any]


@dataclass(frozen=True)
class TokenLists:
    lists: Iterator[Iterable[Key]]


Source = Files | Table | Texts | TokenLists


def convert_to_source(value: Any, include: tuple[str, ...] = ()) -> Source:
    """Convert `value` to a Source. An iterable is classified by peeking at its first item.

    The glob patterns in `include` select the files to read in directories and archives.
    """
    if isinstance(value, str | os.PathLike):
        return _find_files([Path(value)], include)
    if table := convert_to_table(value):
        return table
    if not isinstance(value, Iterable) or isinstance(value, Mapping | bytes):
        raise CbowError(f"corpus must be a path, paths, a table or an iterable of token lists, got {repr(value)[:60]}.")
    remaining = _iter_python_values(value)
    first: Any = next(remaining, [])
    items = itertools.chain([first], remaining)
    if isinstance(first, Mapping):
        return wrap_rows(items)
    if not isinstance(first, str | os.PathLike):
        return TokenLists(items)
    if isinstance(first, str) and first != "-" and not os.path.lexists(first):
        raise CbowError(
            f"The file {first[:80]!r} does not exist. Strings are read as paths: to train on sentences, "
            "pass them as texts=, or split each into a list of tokens."
        )
    paths = list(map(Path, items))
    return _find_files(paths if isinstance(value, Sequence) else sorted(paths), include)  # glob order is undefined


def convert_to_texts(value: Any) -> Texts:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or convert_to_table(value):
        raise CbowError(
            "texts= must be an iterable of strings, such as a list or one column of a data frame, "
            f"got {type(value).__name__}."
        )
    return Texts(_iter_python_values(value))


def estimate_token_count(source: Source) -> int:
    """Estimate the token count of `source` from its file sizes, without reading it. Return 0 if the size is unknown."""
    paths = source.paths if isinstance(source, Files) else []
    return sum(path.stat().st_size for path in paths if path.is_file()) // BYTES_PER_TOKEN


def is_included(path: PurePath, include: tuple[str, ...]) -> bool:
    return not include or any(path.match(pattern.removeprefix("**/")) for pattern in include)


def _iter_python_values(value: Any) -> Iterator[Any]:
    """Iterate over `value` as Python objects, rather than as Arrow scalars or the Series of a Polars list column."""
    if hasattr(value, "to_pylist"):
        return iter(value.to_pylist())
    return iter(value.to_list() if hasattr(value, "to_arrow") and hasattr(value, "to_list") else value)


def _find_files(paths: Sequence[Path], include: tuple[str, ...]) -> Files:
    """Return the files in `paths`, in a deterministic order, with directories expanded and filtered by `include`."""
    file_paths, seen = [], set(paths)  # a glob may match both a directory and the files in it
    for path in paths:
        if path.is_dir():
            children = sorted(
                file
                for file in _walk_directory(path, set())
                if is_included(file, include) or archives.get_format_extension(file) in archives.ARCHIVE_EXTENSIONS
            )
            if not children:
                condition = f"that match --include {' '.join(include)}" if include else "to read"
                raise CbowError(f"The directory {path} has no files {condition}.")
            file_paths += [file for file in children if file not in seen]
            seen.update(children)
        elif files.is_model(path):
            raise CbowError(
                f"{path} is a model, not text. Use -o to set the output path, or --start-from to continue training."
            )
        elif path.exists() or files.is_standard_stream(path):
            file_paths.append(path)
        else:
            cause = "it is a broken symbolic link" if path.is_symlink() else "no such file or directory"
            raise CbowError(f"Cannot read {str(path)[:200]}: {cause}.")
    return Files(file_paths, frozenset(paths), include)


def _walk_directory(directory: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(directory.resolve())  # symbolic links may form a cycle
    for path in sorted(directory.iterdir()):
        if files.is_hidden(path.name):
            continue
        if path.is_dir() and path.resolve() not in seen:
            yield from _walk_directory(path, seen)
        elif path.is_file() and not files.is_model(path):
            yield path

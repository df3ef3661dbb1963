"""TensorFlow's embedding projector: a file of tab-separated numbers, and a metadata file of labels."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from cbow_gpu.io import archives
from cbow_gpu.io.keys import Key
from cbow_gpu.io.tables.writer import unescape_cell
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.formats.rows import NUMBER_PATTERN, KeyedRows, parse_rows
from cbow_gpu.vectors.writing import get_metadata_path

_VECTORS_STEM_PATTERN = r"tensors?|vectors?|vecs|embeddings?"
_METADATA_STEMS = "metadata", "meta", "labels", "words", "vocab"
_KEY_COLUMNS = "word", "key", "token", "term", "label", "name", "title"


def is_projector_file(path: Path, first_line: str) -> bool:
    """Return whether `first_line` of `path` contains only tab-separated numbers, and no key.

    Without a metadata file, the line must have several fields and not begin with an integer, which could be a key.
    """
    fields = first_line.strip().split("\t")
    is_numeric = all(re.fullmatch(NUMBER_PATTERN, field, re.IGNORECASE) for field in fields)
    return is_numeric and (get_metadata_path(path).is_file() or (len(fields) > 1 and not fields[0].isdecimal()))


def read_projector(name: str, lines: Iterable[str], path: Path, limit: int | None) -> KeyedRows:
    """Read at most `limit` rows from `lines` of the file `name`, and their keys from the metadata file of `path`."""
    metadata_path = _find_metadata_file(path)
    cells = list(archives.iter_text_lines(metadata_path))
    matrix = parse_rows(name, 1, list(islice(lines, limit)), "\t")
    if cells and "\t" in cells[0]:  # a file with several columns has a header
        cells = _select_key_column([row.split("\t") for row in cells])
    elif cells and cells[0].lower() in _KEY_COLUMNS and len(cells) == len(matrix) + 1 and limit is None:
        del cells[0]
    keys: list[Key] = list(map(unescape_cell, cells[:limit]))
    if len(keys) != len(matrix):
        raise CbowError(f"{name} has {len(matrix):,} vectors, but {metadata_path} has {len(keys):,} labels.")
    return keys, matrix


def _find_metadata_file(path: Path) -> Path:
    """Return the metadata file of `path`, as named by this package, TensorBoard, gensim or TensorFlow's tutorials."""
    variants = (re.sub(_VECTORS_STEM_PATTERN, stem, path.name, flags=re.IGNORECASE) for stem in _METADATA_STEMS)
    for name in get_metadata_path(path).name, *variants, *(f"{stem}.tsv" for stem in _METADATA_STEMS):
        if name != path.name and path.with_name(name).is_file():
            return path.with_name(name)
    raise CbowError(f"{path} has numbers but no keys. Write the keys to {get_metadata_path(path)}, one per line.")


def _select_key_column(rows: list[list[str]]) -> list[str]:
    """Return the key column of `rows`. Prefer non-numeric cells, then distinct cells, then a name in _KEY_COLUMNS."""
    header, *body = rows
    columns = [[row[i] if i < len(row) else "" for row in body] for i in range(len(header))]

    def score_column(index: int) -> tuple[bool, float, bool]:
        has_words = not all(re.fullmatch(NUMBER_PATTERN, cell) for cell in columns[index])
        return has_words, round(len(set(columns[index])) / max(len(body), 1), 1), header[index].lower() in _KEY_COLUMNS

    return columns[max(range(len(header)), key=score_column)]

"""Writing vector files for other tools. Values round-trip exactly, and a key that would not is rejected."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
import orjson

from cbow_gpu.io import archives, files
from cbow_gpu.io.keys import Key
from cbow_gpu.io.tables.writer import build_key_array, escape_cell
from cbow_gpu.runtime.errors import CbowError, OptionError
from cbow_gpu.settings.schema import Format

TABLE_EXTENSIONS = ".parquet", ".csv"
MATRIX_EXTENSIONS = ".npy", *TABLE_EXTENSIONS

_FORMAT_BY_EXTENSION: dict[str, Format] = {
    ".bin": "word2vec-binary",
    ".npz": "npz",
    ".tsv": "projector",
    ".csv": "csv",
    ".parquet": "parquet",
}
# A file with one of these extensions is never written in a different format.
_RESERVED_EXTENSIONS = (
    *(".npz", ".csv", ".parquet", ".npy", ".zip", ".tar", ".json", ".jsonl", ".xlsx", ".arrow", ".feather"),
    *(".pkl", ".h5", ".pt", ".safetensors", ".cbow"),
)
_STREAMABLE_FORMATS = "word2vec-text", "word2vec-binary", "glove", "csv"
_INVALID_KEY_PATTERNS = {
    **dict.fromkeys(("word2vec-text", "word2vec-binary", "glove"), r"^$|^\ufeff|[ \t\n\r\0\ud800-\udfff]"),
    "projector": r"^\s*$|^\ufeff|[\t\n\r\0\ud800-\udfff]",
    "csv": r"^\ufeff|[\r\0\ud800-\udfff]",
    "parquet": r"[\ud800-\udfff]",
    "npz": r"\0\Z|^[\s\S]{1001}",  # NumPy pads every string, with NULs, to the longest
}


def write_vector_file(
    path: Path, keys: Sequence[Key], matrix: np.ndarray, format: Format | None, force: bool
) -> list[Path]:
    """Write `keys` and `matrix` to `path` in `format`, and return the paths written: two for the projector format.

    If `format` is None, it is inferred from the extension. `force` allows overwriting an existing file.
    """
    extension = archives.get_format_extension(path)
    format = format or _FORMAT_BY_EXTENSION.get(extension, "word2vec-text")
    if format not in _INVALID_KEY_PATTERNS:
        raise OptionError(f"format must be one of {', '.join(_INVALID_KEY_PATTERNS)}, got {format!r}.")
    if extension in _RESERVED_EXTENSIONS and _FORMAT_BY_EXTENSION.get(extension) != format and not files.is_model(path):
        raise OptionError(
            f"The extension {extension} does not match the format {format}. "
            f"Use the format's own extension: .txt, {', '.join(_FORMAT_BY_EXTENSION)}."
        )
    if format in ("npz", "parquet") and path.suffix in archives.COMPRESSION_EXTENSIONS:
        raise OptionError(
            f"Other tools cannot read a {path.suffix}-compressed {format} file. Remove that extension from {path}."
        )
    if match := next(filter(None, map(re.compile(_INVALID_KEY_PATTERNS[format]).search, map(str, keys))), None):
        hint = "Keep the model file" if format == "npz" else "Use the npz format"
        raise CbowError(f"The {format} format cannot store the key {match.string[:80]!r}. {hint}.")
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise CbowError(f"The vector of {keys[int(is_finite.argmin())]!r} is not finite: it contains NaN or infinity.")
    if files.is_standard_stream(path) and format in _STREAMABLE_FORMATS:
        sys.stdout.buffer.writelines(_serialize_vectors(format, keys, matrix)[0])
        return [path]
    paths = [path, get_metadata_path(path)] if format == "projector" else [path]
    for target in paths:
        if files.is_model(target):
            raise CbowError(f"{target} is a model, and cannot be restored from its vectors. Choose another path.")
        files.check_writable(target, force)
    if format == "npz":
        with files.write_atomically(path) as temporary, temporary.open("wb") as file:
            np.savez(file, words=build_key_array(keys), vectors=matrix)
    elif format == "parquet":
        from cbow_gpu.vectors import tables

        tables.write_vectors(path, [matrix], keys)
    else:
        with ExitStack() as stack:
            for target, buffers in zip(paths, _serialize_vectors(format, keys, matrix), strict=True):
                files.write_compressed(stack.enter_context(files.write_atomically(target)), buffers)
    return paths


def check_output(path: Path, extensions: Sequence[str], force: bool) -> None:
    """Raise unless `path` has one of `extensions` and is writable. `force` allows an existing file."""
    if path.suffix.lower() not in extensions:
        raise OptionError(f"The output path must end in {' or '.join(extensions)}, got {path.name!r}.")
    files.check_writable(path, force)


def write_matrix(path: Path, dim: int, batches: Iterable[np.ndarray]) -> None:
    """Write `batches` (N, `dim`), without keys, to `path`, whose extension in MATRIX_EXTENSIONS selects the format."""
    if path.suffix.lower() == ".parquet":
        from cbow_gpu.vectors import tables

        tables.write_vectors(path, chain([np.zeros((0, dim), np.float32)], batches))  # an empty file needs a schema
        return
    with files.write_atomically(path) as temporary:
        if path.suffix.lower() == ".npy":
            _write_npy(temporary, dim, batches)
        else:
            files.write_compressed(temporary, _format_csv(dim, batches))


def _write_npy(path: Path, dim: int, batches: Iterable[np.ndarray]) -> None:
    """Stream `batches` (N, `dim`) to `path`, and rewrite the header, which NumPy pads so that the shape can grow."""
    header = {"descr": "<f4", "fortran_order": False}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0, dim)})
        byte_count = sum(file.write(np.ascontiguousarray(batch, "<f4").data) for batch in batches)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (byte_count // (4 * dim), dim)})


def _format_csv(dim: int, batches: Iterable[np.ndarray], keys: Sequence[Key] | None = None) -> Iterator[bytes]:
    """Yield the CSV lines of `batches` (N, `dim`), with the columns `key`, if `keys` is given, and 0 to `dim` - 1."""
    rows: Iterable[bytes] = chain.from_iterable(format_rows(batch, b",") for batch in batches)
    if keys is not None:
        cells = (escape_cell(key).replace('"', '""').encode() for key in keys)
        rows = (b'"%b",%b' % line for line in zip(cells, rows, strict=True))
    header = ",".join(["key"] * (keys is not None) + list(map(str, range(dim)))).encode()
    return (row + b"\n" for row in chain([header], rows))


def get_metadata_path(path: Path) -> Path:
    """Return the path of the file that stores the keys of the projector file `path`."""
    return path.parent / f"{path.stem}_metadata.tsv"


def _serialize_vectors(format: Format, keys: Sequence[Key], matrix: np.ndarray) -> list[Iterable[bytes]]:
    """Return the byte buffers of each file that stores `keys` and `matrix` in `format`."""
    encoded_keys = (str(key).encode() for key in keys)
    if format == "csv":
        return [_format_csv(matrix.shape[1], [matrix], keys)]
    if format == "projector":
        return [(row + b"\n" for row in format_rows(matrix, b"\t")), (f"{escape_cell(key)}\n".encode() for key in keys)]
    rows = (
        map(np.ndarray.tobytes, matrix.astype("<f4", copy=False)) if "binary" in format else format_rows(matrix, b" ")
    )
    header = [] if format == "glove" else [b"%d %d\n" % matrix.shape]
    return [chain(header, (b"%b %b\n" % line for line in zip(encoded_keys, rows, strict=True)))]


def format_rows(matrix: np.ndarray, separator: bytes) -> Iterator[bytes]:
    """Yield each row of `matrix` as the shortest decimals that round-trip as float32, joined by `separator`."""
    translation = bytes.maketrans(b",", separator)
    for row in np.ascontiguousarray(matrix):
        text = orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].translate(translation)
        # The only float32 whose shortest decimal is misrounded when parsed via float64, as most readers do.
        yield text.replace(b"7.038531e-26", b"7.0385307e-26")

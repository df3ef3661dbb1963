"""Reading another tool's vector file, whose format is detected from its content."""

import logging
import re
from itertools import chain
from pathlib import Path

import numpy as np

from cbow_gpu.io import archives, files, filetypes
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.formats import arrays, binary, projector, text
from cbow_gpu.vectors.formats.rows import HEADER_PATTERN, KeyedRows

log = logging.getLogger(__name__)

_FORMAT_HINTS = {
    filetypes.PICKLE: ", which can execute code and is never opened. In gensim, use save_word2vec_format",
    filetypes.FASTTEXT: ", which is read in place. Decompress it first",
    filetypes.NUMPY: ", which has no keys",
}
_FAILED_DOWNLOAD_SIGNATURES = {
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >](?! ?[-0-9])|\?xml v)": "an HTML page. Download the file again",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with git lfs pull",
}


def read_vector_file(path: Path, limit: int | None = None) -> KeyedRows:
    """Return the keys and the float32 matrix of the first `limit` rows of `path`, or of all rows if `limit` is None.

    Only the first row of a duplicate key is kept. The row count in the header may be incorrect, so it is not used to
    preallocate memory.
    """
    keys, matrix = _read_rows(path, limit)
    if not keys or not matrix.shape[1]:
        raise CbowError(f"{path} contains no vectors.")
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise CbowError(f"{path}: the vector of {keys[is_finite.argmin()]!r} has a value that is not a finite float32.")
    first_rows = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
    if len(first_rows) < len(keys):
        duplicate = next(key for row, key in enumerate(keys) if first_rows[key] != row)
        log.warning(
            "%s has %d duplicate key(s), such as %r; the first is kept.", path, len(keys) - len(first_rows), duplicate
        )
        return list(dict.fromkeys(keys)), matrix[sorted(first_rows.values())]
    return keys, matrix


def _read_rows(path: Path, limit: int | None) -> KeyedRows:
    """Detect the format of `path`, and read at most `limit` rows."""
    kind = filetypes.detect_binary_format(magic_bytes := files.read_magic_bytes(path))
    if kind == filetypes.NUMPY and magic_bytes.startswith(b"PK"):
        return arrays.read_npz(path, limit)
    if kind == filetypes.PARQUET:
        return arrays.read_parquet(path, limit)
    member = archives.open_single_member(path)
    name, first_buffer = member.name, member.first_buffer
    _reject_other_formats(name, first_buffer)
    if header := re.match(rb"(?:\xef\xbb\xbf)?%b\r?\n" % HEADER_PATTERN.encode(), first_buffer):
        row_count, dim, body = int(header[1]), int(header[2]), first_buffer[header.end() :]
        is_uncompressed = first_buffer.startswith(magic_bytes or b"\0")
        if is_uncompressed and limit is None and (row_count - 1) * (2 * dim + 1) > path.stat().st_size:
            raise CbowError(
                f"{name} is truncated or has an incorrect header: it declares {row_count:,} x {dim:,} values, "
                f"but has only {path.stat().st_size:,} bytes."
            )
        if not text.is_text_format(body, dim):
            return binary.read_binary(name, chain([body], member.remaining_buffers), row_count, dim, limit)
    elif b"\0" in first_buffer and not first_buffer.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise CbowError(f"{name} is neither a model nor a vector file, or its header is corrupt.")
    elif len(first_buffer) == files.BUFFER_SIZE and not re.search(rb"[\r\n]", first_buffer):
        raise text.build_format_error(name)

    buffers = files.decode_buffers(name, member.buffers, errors="backslashreplace")
    remaining_lines = files.iter_lines(text.detect_truncation(name, buffers))
    lines = chain([first_line := next(remaining_lines, "")], remaining_lines)
    if re.fullmatch(r"key(,\d+)+", first_line):
        return arrays.read_csv(name, lines, limit)
    if projector.is_projector_file(path, first_line):
        return projector.read_projector(name, lines, path, limit)
    return text.read_text(name, lines, limit)


def _reject_other_formats(name: str, first_buffer: bytes) -> None:
    """Raise if `first_buffer` of the file `name` has the signature of an unsupported format or of a failed download."""
    if kind := filetypes.detect_binary_format(first_buffer):
        raise CbowError(f"{name} is {kind}{_FORMAT_HINTS.get(kind, ', and neither a model nor a vector file')}.")
    for signature, description in _FAILED_DOWNLOAD_SIGNATURES.items():
        if re.match(signature, first_buffer):
            raise CbowError(f"{name} is {description}.")

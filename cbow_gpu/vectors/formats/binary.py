"""word2vec's binary format. Each row is a key, a space, the float32 values, and an optional newline."""

import re
from collections.abc import Iterable
from itertools import chain

import numpy as np

from cbow_gpu.io.keys import Key
from cbow_gpu.vectors.formats.rows import KeyedRows, check_row_count

MAX_PHRASE_BYTES = 200  # of a key that contains spaces
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-15, 1e6  # of a real vector's values. Text and misaligned floats fall outside them

_KEY_CONTINUATION = re.compile(rb"(?:[!-~]|[\xc2-\xf4][\x80-\xbf]{1,3}){0,%d} " % MAX_PHRASE_BYTES)  # in UTF-8


def read_binary(name: str, buffers: Iterable[bytes], row_count: int, dim: int, limit: int | None) -> KeyedRows:
    """Read at most `limit` rows from `buffers`, which follow a header that declares `row_count` and `dim`.

    `name` identifies the file in error messages.
    """
    keys: list[Key] = []
    values, data, row_bytes, has_newlines = bytearray(), b"", 4 * dim, False
    for buffer in chain(buffers, [None]):
        data, offset = data + (buffer or b""), 0
        last_start = len(data) - row_bytes - (0 if buffer is None else MAX_PHRASE_BYTES)
        while len(keys) != limit and 0 <= (space := data.find(b" ", offset)) < last_start:
            has_newlines = has_newlines or data[offset] == ord("\n")
            if _KEY_CONTINUATION.match(data, space + 1):
                space = _find_key_end(data, space, row_bytes, has_newlines)
            keys.append(data[offset:space].lstrip(b"\r\n").decode(errors="backslashreplace"))
            offset = space + 1 + row_bytes
            values += data[space + 1 : offset]
        data = data[offset:]
        if len(keys) == limit:
            break
    else:
        check_row_count(name, row_count, len(keys), is_complete=not data.strip())
    return keys, np.frombuffer(values, "<f4").reshape(len(keys), dim if keys else 0)


def _find_key_end(data: bytes, first_space: int, row_bytes: int, has_newlines: bool) -> int:
    """Return the offset of the space in `data`, at or after `first_space`, that most plausibly precedes a vector.

    A vector has `row_bytes` bytes. If `has_newlines` is set, a newline after the vector takes priority over the
    magnitudes of its values.
    """
    spaces, max_end = [first_space], min(first_space + MAX_PHRASE_BYTES, len(data) - row_bytes)
    while (match := _KEY_CONTINUATION.match(data, spaces[-1] + 1)) and match.end() <= max_end:
        spaces.append(match.end() - 1)

    def score_offset(offset: int) -> tuple[bool, bool]:
        with np.errstate(invalid="ignore"):
            magnitudes = np.abs(np.frombuffer(data, "<f4", row_bytes // 4, offset + 1))
            is_vector = bool(((magnitudes == 0) | (magnitudes > MIN_MAGNITUDE) & (magnitudes < MAX_MAGNITUDE)).all())
        ends_line = data[offset + 1 + row_bytes : offset + 2 + row_bytes] in (b"\n", b"\r", b"")
        return (ends_line, is_vector) if has_newlines else (is_vector, ends_line and not is_vector)

    return max(spaces, key=score_offset)

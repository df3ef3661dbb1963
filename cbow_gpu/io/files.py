"""Incremental text decoding, output path validation and atomic file writes."""

import codecs
import glob
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import webencodings
from xopen import xopen

from cbow_gpu.io import filetypes
from cbow_gpu.runtime.errors import CbowError

BUFFER_SIZE = 1 << 20  # bytes per read
SYNC_BYTES = 1 << 25  # minimum number of bytes written between two fsync calls
MAX_INCOMPLETE_BYTES = 3  # maximum length of a truncated UTF-8 sequence

MAX_NUL_FRACTION = 0.01  # text with a larger fraction of NUL characters is treated as binary
_TEMPORARY_PREFIX = ".{}~"  # of the temporary directory for an output file, whose name fills the field
_SKIP_ADVICE = "To ignore invalid bytes, use --bad-bytes skip."

StrPath = str | os.PathLike[str]


def is_hidden(name: str) -> bool:
    """Return whether the relative path `name` has a dot-prefixed or OS metadata component, such as __MACOSX."""
    return any(part.startswith(".") or part in ("__MACOSX", "Thumbs.db", "desktop.ini") for part in Path(name).parts)


def is_model(path: Path) -> bool:
    """Return whether the file at `path` has the safetensors signature: an 8-byte header length, then JSON."""
    return filetypes.detect_binary_format(read_magic_bytes(path)) == filetypes.MODEL


def read_magic_bytes(path: Path) -> bytes:
    """Return the first 64 raw bytes of `path`, or no bytes for a pipe, since reading would consume them."""
    return b"".join(iter_byte_range(path, 0, 64)) if path.is_file() else b""


def iter_byte_range(path: Path, start: int, stop: int) -> Iterator[bytes]:
    with translate_read_errors(str(path)), path.open("rb") as file:
        file.seek(start)
        for position in range(start, stop, BUFFER_SIZE):
            yield file.read(min(BUFFER_SIZE, stop - position))


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression errors into a CbowError that names the file `name`."""
    try:
        yield
    except CbowError:
        raise
    except Exception as error:  # each decompressor raises a different exception class
        if isinstance(error, OSError) and error.strerror:
            raise CbowError(f"Cannot read {name}: {error.strerror}.") from error
        raise CbowError(f"Cannot decompress {name}: the file is truncated or corrupt ({error}).") from error


class Utf8Text(str):
    """A string that retains its source bytes in `utf8`, since re-encoding it would hold the GIL for longer."""

    utf8: bytes


def encode_utf8(text: str) -> bytes:
    return text.utf8 if isinstance(text, Utf8Text) else text.encode(errors="replace")


def decode_buffers(
    name: str,
    buffers: Iterable[bytes],
    encoding: str = "utf-8",
    errors: str = "strict",
    offset: int = 0,
    advice: str = "",
) -> Iterator[str]:
    """Yield the text of `buffers`, decoded with `encoding` and `errors`, with newlines normalised to `\\n`.

    Error messages use the file `name` and `offset`, the byte offset of the first buffer. A non-empty `advice` replaces
    their default advice.
    """
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codecs.lookup(encoding)), errors)
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    buffer, incomplete, has_non_ascii = b"", b"", False
    try:
        for buffer in buffers:
            offset += len(buffer)
            is_utf8 = decoder.encoding is not None and decoder.encoding.name == "utf-8"  # None before BOM detection
            has_pending_newline = newline_decoder.getstate()[1] & 1
            text = decoder.decode(buffer)
            complete, incomplete = _split_incomplete_character(incomplete + buffer)
            if is_utf8 and errors == "strict" and not (has_pending_newline or b"\r" in buffer or b"\0" in buffer):
                text = Utf8Text(text)
                text.utf8 = complete
            else:
                text = _replace_nuls(name, newline_decoder.decode(text), errors, advice)
            has_non_ascii = has_non_ascii or not text.isascii()
            yield text
        yield newline_decoder.decode(decoder.decode(b"", final=True), final=True)
    except UnicodeDecodeError as error:
        if error.encoding == "utf-8" and b"\0" in buffer:
            raise _make_binary_file_error(name, advice) from None
        error_offset = offset - len(error.object) + error.start
        preceding_text = error.object[max(error.start - 30, 0) : error.start].decode(error.encoding, "ignore")
        # If non-ASCII characters decoded correctly, the encoding is right and only some bytes are invalid.
        is_encoding_correct = has_non_ascii or not error.object.decode(error.encoding, "ignore").isascii()
        advice = advice or (
            _SKIP_ADVICE if is_encoding_correct else f"Set --encoding (cp1252 is common). {_SKIP_ADVICE}"
        )
        raise CbowError(
            f"{name} is not {error.encoding} text at byte {error_offset}, after {preceding_text!r}. {advice}"
        ) from None
    except UnicodeError as error:
        raise CbowError(f"{name} is not {encoding} text ({error}). {advice}") from None


def _split_incomplete_character(utf8: bytes) -> tuple[bytes, bytes]:
    """Split `utf8` into its complete characters and the trailing bytes of an incomplete one."""
    tail = utf8[-MAX_INCOMPLETE_BYTES:]
    end = len(utf8) - len(tail) + codecs.utf_8_decode(tail, "ignore", False)[1]
    return utf8[:end], utf8[end:]


def _replace_nuls(name: str, text: str, errors: str, advice: str) -> str:
    """Apply the codec error handler `errors` to the NULs in `text`. Many NULs indicate a binary or UTF-16 file.

    Error messages name the file `name`. A non-empty `advice` replaces their default advice.
    """
    if "\0" not in text:
        return text
    nul_count = text.count("\0")
    if nul_count > max(1, MAX_NUL_FRACTION * len(text)):
        raise _make_binary_file_error(name, advice)
    if errors == "strict":
        raise CbowError(f"{name} contains a NUL byte, which is invalid in text. {advice or _SKIP_ADVICE}")
    replacement, _ = codecs.lookup_error(errors)(UnicodeDecodeError("utf-8", bytes(nul_count), 0, nul_count, "NUL"))
    return text.replace("\0", str(replacement)[: len(replacement) // nul_count])


def _make_binary_file_error(name: str, advice: str) -> CbowError:
    advice = advice or "If it is UTF-16 with no byte order mark, use --encoding utf-16-le."
    return CbowError(f"{name} contains NUL bytes, so it is binary, not text. {advice}")


def iter_lines(texts: Iterable[str]) -> Iterator[str]:
    remainder = ""
    for text in texts:
        *complete_lines, remainder = (remainder + text).split("\n")
        yield from complete_lines
    if remainder:
        yield remainder


def write_compressed(path: Path, buffers: Iterable[bytes]) -> None:
    """Write `buffers` to `path`, with compression if its extension is .gz, .bz2 or .xz."""
    with xopen(path, "wb", threads=0) as file, io.BufferedWriter(file, BUFFER_SIZE) as buffered:
        buffered.writelines(buffers)


def is_standard_stream(path: Path) -> bool:
    return str(path) == "-"


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    """Raise CbowError if `output` is the same file as one of `inputs`, also through a link, regardless of --force."""
    for path in inputs:
        with suppress(OSError):  # `output` or `path` does not exist
            if os.path.samestat(output.stat(), os.fstat(0) if is_standard_stream(path) else path.stat()):
                raise CbowError(
                    f"{output} is an input of this command, and would be overwritten. Use another output path."
                )


def check_writable(path: Path, force: bool) -> None:
    """Raise CbowError if writing to `path` would fail, or would overwrite a file while `force` is false."""
    if is_standard_stream(path):
        raise CbowError("The output path must be a file, got '-': standard output is not supported here.")
    with translate_write_errors(path):
        with suppress(FileNotFoundError):
            path.stat()  # raises OSError for a symlink loop
        if path.exists() and not path.is_file():
            file_type = "a directory" if path.is_dir() else "a device, a pipe or a socket"
            raise CbowError(f"Cannot write {path}: it is {file_type}. Specify a regular file.")
        if path.exists() and not force:
            raise CbowError(f"{path} already exists. Use another path, or overwrite it with --force (force=True).")
        with _create_temporary_directory(path) as directory:
            Path(directory, path.name).touch()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. On success, fsync that file and rename it to `path`."""
    with translate_write_errors(path), _create_temporary_directory(path) as directory:
        partial_path = Path(directory, path.name)
        partial_path.touch()
        mode = (path if path.exists() else partial_path).stat().st_mode  # the caller may recreate it with mode 600
        yield partial_path
        with partial_path.open("rb+") as file:
            os.fsync(file.fileno())
        partial_path.chmod(mode)
        partial_path.replace(path.resolve())


def write_with_early_sync(file: BinaryIO, buffers: Iterable[memoryview]) -> None:
    """Write `buffers` to `file` while a background thread calls fsync, which shortens the final fsync."""
    pending_sync, unsynced_bytes = None, 0
    with ThreadPoolExecutor(1) as pool:
        for part in (
            buffer[start : start + SYNC_BYTES] for buffer in buffers for start in range(0, len(buffer), SYNC_BYTES)
        ):
            unsynced_bytes += file.write(part)
            if unsynced_bytes >= SYNC_BYTES and (pending_sync is None or pending_sync.done()):
                if pending_sync:
                    pending_sync.result()  # the OS reports a write error only once
                pending_sync, unsynced_bytes = pool.submit(os.fsync, file.fileno()), 0
    if pending_sync:
        pending_sync.result()


def remove_partial_files(path: Path) -> None:
    """Delete the temporary directories of processes that were killed inside `write_atomically(path)`."""
    for directory in path.resolve().parent.glob(f"{glob.escape(_TEMPORARY_PREFIX.format(path.name))}*.partial"):
        shutil.rmtree(directory, ignore_errors=True)


def _create_temporary_directory(path: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(".partial", _TEMPORARY_PREFIX.format(path.name), path.resolve().parent)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CbowError(f"Cannot write {path}: {error.strerror or error}.") from error

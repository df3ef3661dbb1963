"""Iteration over the contents of a path: a plain or compressed file, or the members of a zip or tar archive."""

import sys
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any

from xopen import xopen

from cbow_gpu.io import files
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.threads import exhaust_iterator

COMPRESSION_EXTENSIONS = ".gz", ".bz2", ".xz", ".zst"
ARCHIVE_EXTENSIONS = ".zip", ".tar", ".tgz", ".tbz2", ".txz"
TAR_SIGNATURES = b"ustar\x0000", b"ustar  \0"  # POSIX and GNU
TAR_BUFFER_SIZE = 1 << 16  # bytes: tarfile copies the unread part of its buffer on every read
DOCUMENTATION_PREFIXES = "readme", "license", "licence", "copying", "changelog"  # of non-data files in datasets


@dataclass
class Member:
    """The decompressed bytes of one file. They can be read once, and only before the next member is requested."""

    name: str  # display name, for error messages
    path: PurePath  # relative to `archive`, if that is set
    first_buffer: bytes  # for format detection
    remaining_buffers: Iterator[bytes]
    archive: PurePath | None = None

    @property
    def buffers(self) -> Iterator[bytes]:
        return chain([self.first_buffer], self.remaining_buffers)


def get_format_extension(path: PurePath) -> str:
    """Return the last extension of `path` that is not a compression extension: .csv for a.CSV.gz."""
    return next(
        (suffix for suffix in map(str.lower, reversed(path.suffixes)) if suffix not in COMPRESSION_EXTENSIONS), ""
    )


def iter_members(path: Path) -> Iterator[Member]:
    """Yield the non-hidden members of the archive at `path`, or else the file itself. `-` is standard input."""
    name = "standard input" if files.is_standard_stream(path) else str(path)
    if files.is_standard_stream(path) and sys.stdin is None:
        raise CbowError("Cannot read standard input: it is closed.")
    with files.translate_read_errors(name):
        if path.suffix.lower() == ".zip":
            yield from _iter_zip_members(path)
            return
        outer_file = _open_member(name, path, str(path))
        yield from _iter_tar_members(outer_file) if outer_file.first_buffer[257:265] in TAR_SIGNATURES else [outer_file]


def open_single_member(path: Path) -> Member:
    """Return the only data file in `path`, ignoring documentation files in an archive."""
    first_member = next(iter_members(path), None)
    if first_member and not first_member.archive:
        return first_member
    names = [
        member.name for member in iter_members(path) if not member.path.name.lower().startswith(DOCUMENTATION_PREFIXES)
    ]
    if len(names) != 1:
        raise CbowError(f"{path} contains {len(names)} files, expected 1. Extract it and pass one file's path.")
    archive = iter_members(path)
    member = next(member for member in archive if member.name == names[0])
    member.remaining_buffers = _iter_then_drain(archive, member.remaining_buffers)
    return member


def iter_text_lines(path: Path) -> Iterator[str]:
    """Return an iterator over the lines of the UTF-8 file at `path`, such as a list of stop words or labels."""
    member = open_single_member(path)
    return files.iter_lines(files.decode_buffers(member.name, member.buffers, advice="Convert the file to UTF-8."))


def _iter_then_drain(archive: Iterator[Member], buffers: Iterator[bytes]) -> Iterator[bytes]:
    """Yield `buffers` while keeping the `archive` generator open, then read `archive` to its end."""
    yield from buffers
    exhaust_iterator(archive)  # verifies the checksum at the end of a compressed archive


def _iter_zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for member_name in sorted(archive.namelist()):
            if not member_name.endswith("/") and not files.is_hidden(member_name):
                yield _open_member(f"{path}:{member_name}", PurePath(member_name), archive.open(member_name), path)


def _iter_tar_members(outer_file: Member) -> Iterator[Member]:
    """Yield the members of `outer_file` in stored order, since a compressed tar archive is not seekable."""
    stream: Any = _BufferReader(outer_file.buffers)
    with tarfile.open(fileobj=stream, mode="r|", bufsize=TAR_BUFFER_SIZE) as archive:
        for entry in archive:
            if entry.isfile() and not files.is_hidden(entry.name) and (content := archive.extractfile(entry)):
                yield _open_member(f"{outer_file.name}:{entry.name}", PurePath(entry.name), content, outer_file.path)
    exhaust_iterator(outer_file.remaining_buffers)  # verifies the checksum at the end of a compressed archive


class _BufferReader:
    """A file-like adapter over `buffers` for tarfile, which accepts a result of any size from `read`."""

    def __init__(self, buffers: Iterator[bytes]) -> None:
        self._slices = (
            buffer[offset : offset + TAR_BUFFER_SIZE]
            for buffer in buffers
            for offset in range(0, len(buffer), TAR_BUFFER_SIZE)
        )

    def read(self, size: int) -> bytes:
        return next(self._slices, b"")


def _open_member(name: str, path: PurePath, source: str | IO[bytes], archive: PurePath | None = None) -> Member:
    buffers = _iter_buffers(name, source)
    return Member(name, path, next(buffers, b""), buffers, archive)


def _iter_buffers(name: str, source: str | IO[bytes]) -> Iterator[bytes]:
    with files.translate_read_errors(name), xopen(source, "rb", threads=0) as stream:
        while buffer := stream.read(files.BUFFER_SIZE):
            yield buffer

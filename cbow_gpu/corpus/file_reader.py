"""File input. Each file is read as text, a table or an archive of those; any other file is skipped or rejected."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

from cbow_gpu.corpus.documents import END_OF_DOCUMENT, Documents, ReadOptions, ReadReport
from cbow_gpu.corpus.sharding import Extent, Shard
from cbow_gpu.corpus.sources import Files, is_included
from cbow_gpu.corpus.table_cells import cells_to_documents, iter_cells, iter_row_values
from cbow_gpu.io import archives, files, filetypes
from cbow_gpu.io.archives import Member
from cbow_gpu.io.tables import readers as table_files
from cbow_gpu.io.tables.table import Table, select_columns
from cbow_gpu.runtime.errors import CbowError

VECTOR_FILE_KIND = "a file of vectors"
_STATELESS_ENCODINGS = "utf-8", "ascii", "iso8859", "cp125"  # a space is the same single byte at any offset


class FileReader:
    def __init__(self, source: Files, options: ReadOptions, report: ReadReport) -> None:
        self.source, self.options, self.report = source, options, report
        self._errors = report.register_error_handler() if options.skip_bad_bytes else "strict"
        self._first_members: dict[bool, Member] = {}  # in directories and archives, keyed by is_table

    def iter_documents(self, shard: Shard) -> Iterator[Documents]:
        for content, extent in self._iter_contents(shard):
            if isinstance(content, Table):
                yield from self._read_table(content, extent)
            else:  # a text file is one document
                yield from content
                yield END_OF_DOCUMENT

    def iter_rows(self) -> Iterator[Any]:
        """Yield each line of every text file and each row of every table in `source`, including empty ones."""
        for content, _ in self._iter_contents(Shard()):
            yield from (
                iter_row_values(content, self.options.columns)
                if isinstance(content, Table)
                else files.iter_lines(content)
            )

    def iter_tables(self) -> Iterator[Table]:
        """Yield the tables in `source`. If `options.group_by` is set, every file is parsed as a table."""
        return (content for content, _ in self._iter_contents(Shard()) if isinstance(content, Table))

    def _iter_contents(self, shard: Shard) -> Iterator[tuple[Table | Iterable[str], Extent]]:
        """Yield the table or text of each file in `shard`, with its extent. A file is closed when the next is read."""
        self._check_directories()
        for extent in shard.select_extents(self.source.paths):
            for member in archives.iter_members(extent.path):
                if member.archive and extent.start > 0:  # an archive belongs to the shard that contains its first byte
                    break
                if self._accept_member(member, is_counted=extent.start == 0) and member.first_buffer:
                    member_extent = Extent(extent.path) if member.archive else extent
                    with self._open_member(member, member_extent) as content:
                        yield content, member_extent
        if not self.report.file_count and shard.rank_count == 1:
            kinds = ", ".join(self.report.skipped_files) or (
                f"nothing that matches --include {' '.join(self.source.include)}"
                if self.source.include
                else "archives without files"
            )
            raise CbowError(f"The corpus has no text to read: it contains only {kinds}.")

    def _check_directories(self) -> None:
        """Raise CbowError if the directories of `source` mix text files and tables, before the corpus is read."""
        discovered_paths = [path for path in self.source.paths if path not in self.source.explicit_paths]
        if (
            len({archives.get_format_extension(path) in table_files.FORMAT_BY_EXTENSION for path in discovered_paths})
            > 1
        ):
            for path in discovered_paths:
                for member in itertools.islice(archives.iter_members(path), 1):
                    self._accept_member(member, is_counted=False)

    def _accept_member(self, member: Member, is_counted: bool) -> bool:
        """Return whether to read `member`, and count it in `report` if `is_counted`."""
        include = self.source.include
        if member.archive and not (is_included(member.path, include) or is_included(member.archive, include)):
            return False
        is_explicit = not member.archive and member.path in self.source.explicit_paths
        is_table = table_files.detect_table_format(member, has_columns=False) is not None
        unsupported_kind = None if is_table else filetypes.detect_binary_format(member.first_buffer)
        if _is_vector_output(member) and not (is_explicit and self.options.columns):
            unsupported_kind = VECTOR_FILE_KIND
        if unsupported_kind and is_explicit:
            advice = (
                "To continue training them, use --start-from."
                if unsupported_kind == VECTOR_FILE_KIND
                else "Pass a text file or a table."
            )
            raise CbowError(f"{member.name} is {unsupported_kind}, not text. {advice}")
        if unsupported_kind:
            self.report.skipped_files[unsupported_kind] += is_counted
            return False
        if not is_explicit and member.first_buffer:
            self._first_members.setdefault(is_table, member)
            if len(self._first_members) > 1:
                text, table = self._first_members[False], self._first_members[True]
                raise CbowError(
                    f"The corpus contains both text ({text.name}) and a table ({table.name}). Select one with "
                    f'--include "{_make_glob_pattern(text.path)}" or --include "{_make_glob_pattern(table.path)}".'
                )
        self.report.file_count += is_counted
        return True

    @contextmanager
    def _open_member(self, member: Member, extent: Extent) -> Iterator[Table | Iterable[str]]:
        options, requested_columns = self.options, (*self.options.columns, *self.options.group_by)
        table_format = table_files.detect_table_format(member, bool(requested_columns))
        if table_format is None or (table_format == table_files.CSV and options.separator and not requested_columns):
            yield self._read_text(member, extent)
            return
        needs_decoding = table_files.needs_decoding(member, options.encoding, options.skip_bad_bytes)
        decode = (lambda encoded: self._decode_buffers(encoded.name, encoded.buffers)) if needs_decoding else None
        with table_files.open_table(member, table_format, requested_columns, decode) as opened:
            if isinstance(opened, Table):
                yield opened
            else:
                size = 0 if extent.start else opened.stat().st_size
                yield files.decode_buffers(member.name, files.iter_byte_range(opened, 0, size))

    def _read_table(self, table: Table, extent: Extent) -> Iterator[Documents]:
        """Yield the documents of `table`. `extent` selects the same fraction of its cells as of the file's bytes."""
        if not table.sample:
            return
        columns = select_columns(table, self.options.columns)
        self.report.columns |= dict.fromkeys(columns)
        start, stop = 0, None
        if not extent.is_whole:
            cell_count = sum(1 for _ in iter_cells(table, columns))
            start, stop = cell_count * extent.start // extent.size, cell_count * extent.stop // extent.size
        yield from cells_to_documents(itertools.islice(iter_cells(table, columns), start, stop), table.name)

    def _read_text(self, member: Member, extent: Extent) -> Iterator[str]:
        if not extent.is_whole and self._is_splittable(member, extent.path):
            start, stop = _find_split_offset(extent.path, extent.start), _find_split_offset(extent.path, extent.stop)
            yield from self._decode_buffers(member.name, files.iter_byte_range(extent.path, start, stop), start)
        elif extent.start == 0:  # an unsplittable file belongs to the shard that contains its first byte
            yield from self._decode_buffers(member.name, member.buffers)

    def _decode_buffers(self, name: str, buffers: Iterable[bytes], offset: int = 0) -> Iterator[str]:
        return files.decode_buffers(name, buffers, self.options.encoding, self._errors, offset)

    def _is_splittable(self, member: Member, path: Path) -> bool:
        """Return whether decoding of `member` can start at any space or line end in the file at `path`."""
        is_uncompressed = member.first_buffer.startswith(files.read_magic_bytes(path))
        is_utf16 = member.first_buffer[:2] in (codecs.BOM_LE, codecs.BOM_BE)
        return is_uncompressed and not is_utf16 and self.options.encoding.startswith(_STATELESS_ENCODINGS)


def _is_vector_output(member: Member) -> bool:
    """Return whether `member` is a vector file, or the Embedding Projector metadata file of one."""
    is_metadata = str(member.path).endswith("_metadata.tsv") and (
        Path(str(member.path).removesuffix("_metadata.tsv") + ".tsv").exists()
    )
    return is_metadata or filetypes.is_vector_file(member.first_buffer)


def _make_glob_pattern(path: PurePath) -> str:
    extension_count = 2 if path.suffix in archives.COMPRESSION_EXTENSIONS else 1
    return "*" + "".join(path.suffixes[-extension_count:]) if path.suffix else path.name


def _find_split_offset(path: Path, offset: int) -> int:
    """Return the offset of the first line end in `path` at or after `offset` or, in a very long line, of a space."""
    size = path.stat().st_size
    if offset <= 0 or offset >= size:
        return max(0, min(offset, size))
    buffer = b"".join(files.iter_byte_range(path, offset, offset + files.BUFFER_SIZE))
    match = re.search(rb"[\r\n]", buffer) or re.search(rb"\s", buffer)
    return offset + match.start() if match else _find_split_offset(path, offset + len(buffer))

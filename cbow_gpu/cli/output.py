"""Printing of results to standard output and diagnostics to standard error, with control codes escaped."""

import json
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

from cbow_gpu.runtime.terminal import escape_control_codes


def decode_argument(argument: str) -> str:
    """Return the command-line `argument` decoded as UTF-8, even in an ASCII locale."""
    return argument.encode(errors="surrogateescape").decode(errors="backslashreplace")


def print_result(text: object = "") -> None:
    print(escape_control_codes(text), flush=True)


def print_diagnostic(text: object = "") -> None:
    print(escape_control_codes(text), file=sys.stderr, flush=True)


def print_json(**fields: Any) -> None:
    """Print `fields` as one line of JSON, with null for NaN and infinity."""
    print(json.dumps(json.loads(json.dumps(fields), parse_constant=lambda _: None)), flush=True)


def format_command_line(*arguments: object) -> str:
    """Return `arguments` joined and quoted for this platform's shell."""
    import shlex
    import subprocess

    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(list(map(str, arguments)))


class ErrorSuppressingStream:
    """A wrapper of `stream` that discards all output after an OSError, such as a broken pipe or a full disk."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_suppressing_errors(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_suppressing_errors(self._stream.flush)

    def _call_suppressing_errors(self, method: Callable[..., object], *arguments: str) -> None:
        """Call `method(*arguments)`. On an OSError, redirect the stream to the null device."""
        try:
            method(*arguments)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())  # or the flush at exit would fail too
            if not isinstance(error, BrokenPipeError):
                print_diagnostic(f"Cannot write to {self._stream.name}: {error.strerror}. Training continues.")


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print `rows` in left-aligned columns, with `indent` before each line."""
    cells = [list(map(escape_control_codes, row)) for row in rows]
    widths = [max(map(_compute_display_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - _compute_display_width(cell)) for cell, width in zip(row, widths, strict=True))
        print_result(indent + "  ".join(padded).rstrip())


def print_ranking(pairs: Iterable[tuple[object, float]], indent: str = "") -> None:
    """Print the (key, score) `pairs` as a table, with `indent` before each line."""
    print_table(((key, f"{score:.4f}") for key, score in pairs), indent)


def _compute_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)

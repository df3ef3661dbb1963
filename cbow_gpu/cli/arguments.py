"""Arguments and options shared by several commands."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cbow_gpu.cli.output import print_diagnostic
from cbow_gpu.runtime.errors import OptionError

if TYPE_CHECKING:
    from cbow_gpu.model.loading import VectorFile
    from cbow_gpu.model.model import Model

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model, or another tool's vector file.")]
ResultCount = Annotated[int, Option("-n", min=1, metavar="N", help="Number of results.")]
Device = Annotated[str, Option(metavar="NAME", help="cpu, cuda, cuda:N or auto.")]
Json = Annotated[bool, Option("--json", help="Print JSON lines.")]
Force = Annotated[bool, Option("--force", help="Overwrite an existing file.")]
Encoding = Annotated[str, Option(metavar="NAME", help="Encoding of input files that have no byte order mark.")]
Among = Annotated[Path | None, Option(metavar="FILE", help="Restrict results to the keys in FILE, one per line.")]
ExcludeSeen = Annotated[bool, Option("--exclude-seen", help="Exclude the items that are in the history.")]
ItemColumn = Annotated[str | None, Option(metavar="NAME", help="Item column of an event table.")]
GroupBy = Annotated[list[str] | None, Option(metavar="NAME", help="User or session column. May be repeated.")]
OrderBy = Annotated[str | None, Option(metavar="NAME", help="Timestamp column.")]


def load_model(path: Path, vectors_only: bool = False) -> "Model | VectorFile":
    """Load the model or vector file at `path`. `vectors_only` skips the tables that only prediction needs."""
    from cbow_gpu.model.loading import load_file

    return load_file(path, vectors_only)


def check_not_an_input(output: Path, *inputs: Path | None) -> None:
    """Raise if `output` is one of `inputs`. An input of None, from an unset option, is ignored."""
    from cbow_gpu.io import files

    files.check_not_an_input(output, list(filter(None, inputs)))


def read_keys(path: Path | None) -> list[str] | None:
    """Return the stripped non-empty lines of `path`, or None if `path` is None."""
    from cbow_gpu.io import archives

    return None if path is None else list(filter(None, map(str.strip, archives.iter_text_lines(path))))


def read_input_lines(description: str) -> Iterator[str]:
    """Return the stripped lines of standard input. `description` names one line in the prompt, as in "a word"."""
    if sys.stdin is None:
        raise OptionError(f"Standard input is closed. Pass {description} as an argument.")
    if sys.stdin.isatty():
        print_diagnostic(f"Type {description} and press Enter. Press Ctrl-D to end the input.")
    return (line.strip().lstrip("\ufeff") for line in sys.stdin)

"""The `cbow-gpu` command. Commands import their dependencies lazily, so that `--help` starts quickly."""

import gc
import logging
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer.core import TyperCommand

from cbow_gpu.cli import output, query, show, similar, train
from cbow_gpu.parallel.launcher import get_launch_rank
from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.runtime.terminal import LogHandler

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter


class GroupedHelpCommand(TyperCommand):
    """A command whose help groups the options in plain text. Rendering Rich panels would double its run time."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        """Write the parameters of `ctx` to `formatter`, in one section per `rich_help_panel`."""
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                groups.setdefault(heading, []).append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=24)


app = typer.Typer(
    help="Train word and item embeddings on a CPU or a GPU, and use them. Start with: cbow-gpu train",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    *(train.train, similar.similar, similar.analogy, query.predict, query.recommend, query.embed, similar.compare),
    *(query.evaluate, show.export, show.plot, show.info, show.devices),
):
    app.command(cls=GroupedHelpCommand)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        output.print_result(version("cbow-gpu"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Declare `--version`, which `_print_version` handles."""


def main() -> None:
    """Configure the standard streams and logging, run the command in `sys.argv`, and report expected errors."""
    gc.set_threshold(50_000)  # imports allocate many objects and no garbage, so frequent collections waste time
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the file descriptor is closed
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # use UTF-8 regardless of the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger = logging.getLogger("cbow_gpu")
    logger.handlers, logger.propagate = [LogHandler()], False
    logger.handlers[0].addFilter(_should_print)
    logger.setLevel(logging.INFO)
    try:
        # Windows shells do not expand globs. Expand them in corpus paths, but not in query words.
        app(prog_name="cbow-gpu", windows_expand_args=sys.argv[1:2] == ["train"])
    except (CbowError, MemoryError, OSError) as error:
        _print_error(error)
        sys.exit(1)
    finally:
        gc.freeze()  # otherwise shutdown spends 0.2 s on cycle detection among Numba's objects


def _should_print(record: logging.LogRecord) -> bool:
    """Return whether to print `record`: INFO only on MPI rank 0, and one marked `terminal` only on a TTY."""
    needs_terminal = getattr(record, "terminal", False)
    return (record.levelno > logging.INFO or get_launch_rank() == 0) and (not needs_terminal or sys.stderr.isatty())


def _print_error(error: Exception) -> None:
    """Print `error` to standard error, with the MPI rank unless it is 0."""
    if rank := get_launch_rank():
        time.sleep(2)  # if every rank has this error, rank 0 reports it and aborts the job during the delay
    message = "Out of memory. Reduce --dim or --max-vocab." if isinstance(error, MemoryError) else error
    output.print_diagnostic(f"Error{f' in rank {rank}' if rank else ''}: {message}")

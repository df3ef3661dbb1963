"""`cbow-gpu train`. Its options are generated from `settings.schema`."""

import os
import signal
import sys
from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer

from cbow_gpu.cli import output, sample
from cbow_gpu.cli.progress import open_progress_display
from cbow_gpu.runtime.errors import Interrupted
from cbow_gpu.settings import defaults, schema

if TYPE_CHECKING:
    from cbow_gpu.model.model import Model

_METAVARS: dict[Any, str] = {"include": "GLOB", "separator": "TEXT", int: "N", float: "X", Path: "FILE", bool: ""}


def train(corpus: list[Path] | None, as_json: bool, **options: Any) -> None:
    """Train a model on the text or items in CORPUS, by default a built-in sample.

    Unset options take their defaults from --recipe, and the resolved values are printed. The defaults below are those
    for text and for items. A "fitted" default depends on the size and type of the corpus.
    """
    # There is no state to save until the training loop handles SIGINT, and Numba may suppress a KeyboardInterrupt.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout, sys.stderr = output.ErrorSuppressingStream(sys.stdout), output.ErrorSuppressingStream(sys.stderr)
    from cbow_gpu.parallel import cluster, launcher
    from cbow_gpu.training import checkpoints
    from cbow_gpu.training.train import train as train_model

    options = {name: value for name, value in options.items() if value is not None}
    paths = corpus or [sample.get_corpus_path(options)]
    is_root_rank = launcher.get_launch_rank() == 0
    if not corpus:
        if is_root_rank:
            output.print_diagnostic(
                "No CORPUS was given, so the built-in sample is used. (For standard input, pass -.)"
            )
        options = sample.add_default_options(options)
    has_output = "output" in options
    if not has_output:
        stem = Path(os.path.realpath(paths[0])).name.lstrip(".-").partition(".")[0][:100] or "model"
        options["output"] = checkpoints.choose_output_path(stem, options.get("resume", False))
    try:
        with open_progress_display(as_json) as progress:
            model = train_model(paths, progress=progress, **options)
    except Interrupted as interrupt:
        if is_root_rank:
            flags = ([] if has_output else ["-o", interrupt.output]) + ([] if options.get("resume") else ["--resume"])
            output.print_diagnostic(
                f"{interrupt} To resume{'' if cluster.get_cluster().size == 1 else ', under the same launcher'}:"
            )
            output.print_diagnostic(f"  {output.format_command_line('cbow-gpu', *sys.argv[1:], *flags)}")
        raise typer.Exit(128 + interrupt.signal) from None
    if is_root_rank:
        _print_summary(model, as_json)
        if not corpus and not as_json:
            sample.print_demo_queries(model)


def _print_summary(model: "Model", as_json: bool) -> None:
    """Print the path and training speed of `model`, and the "done" event if `as_json` is set."""
    record, epochs = model.record, model.settings.epochs
    speed = record.tokens * epochs / record.train_seconds
    output.print_diagnostic(
        f"Saved the model to {model.path}. Training took {record.train_seconds:.1f} s, at {speed:,.0f} words/s."
    )
    if model.path and model.path.suffix in (".txt", ".vec", ".bin", ".npz", ".tsv"):
        output.print_diagnostic(
            f"{model.path} is in cbow-gpu's format, despite its extension. For other tools, use: cbow-gpu export"
        )
    if as_json:
        output.print_json(
            event="done",
            model=str(model.path),
            device=record.device.partition(":")[0],
            engine=record.engine,
            vocabulary=len(model.vocabulary),
            tokens=record.tokens,
            epochs=epochs,
            train_seconds=record.train_seconds,
            words_per_second=speed,
        )


def _make_parameter(name: str, value_type: Any, declaration: Any, default: Any = None) -> Parameter:
    """Return a keyword-only parameter `name` with `value_type` and `default`, annotated with Typer's `declaration`."""
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[value_type, declaration])


def _get_option_group(name: str) -> str:
    return schema.OPTIONS[name].metadata["group"]


def _format_default_suffix(name: str) -> str:
    """Return the help suffix with the defaults of option `name` for text and items, or "" if it has none."""
    text, items = defaults.format_default(name, "tuned"), defaults.format_default(name, "items")
    if name == "recipe" or {text, items} <= {"", "off"}:
        return ""
    return f" [default: {text}]" if text == items else f" [text: {text or 'none'}; items: {items}]"


def _make_option(name: str) -> Parameter:
    """Return the Typer parameter for `schema.OPTIONS[name]`."""
    field, flag = schema.OPTIONS[name], schema.format_flag(name)
    value_type, help_text = schema.get_value_type(field), field.metadata["help"]
    if get_origin(value_type) is Literal:  # `settings` validates it, with the same message for Python and the CLI
        value_type, help_text = str, f"{help_text} One of: {', '.join(get_args(value_type))}."
    help_text += _format_default_suffix(name)
    if name in ("unknown", "train_embeddings", "phrases", "keep_case", "spelling"):  # may default to True
        flag += f"/--no-{flag[2:]}"
    if get_origin(value_type) is tuple:
        value_type = Path if name == "stop_words" else list[str]
    metavar = _METAVARS.get(name) or _METAVARS.get(value_type, "NAME")
    flags = [flag, "-o"] if name == "output" else [flag]
    option = typer.Option(
        *flags, help=help_text, metavar=metavar, show_default=False, rich_help_panel=_get_option_group(name)
    )
    return _make_parameter(name, value_type | None, option)


_CORPUS_ARGUMENT = typer.Argument(
    metavar="[CORPUS]...",
    help="Text files, tables (CSV, JSON, Parquet, Arrow), directories, archives, or - for standard input.",
    show_default=False,
)
_JSON_OPTION = typer.Option("--json", metavar="", help="Print JSON lines.", rich_help_panel=schema.RUNNING)
_PARAMETERS = [
    _make_parameter("corpus", list[Path] | None, _CORPUS_ARGUMENT),
    *(_make_option(name) for group in schema.GROUPS for name in schema.OPTIONS if _get_option_group(name) == group),
    _make_parameter("as_json", bool, _JSON_OPTION, False),
]
train.__signature__ = Signature(_PARAMETERS)  # type: ignore[attr-defined]
train.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}

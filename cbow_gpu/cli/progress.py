"""Training progress output: a text or JSON line per epoch, and a progress bar on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from cbow_gpu.cli.output import print_json, print_result

if TYPE_CHECKING:
    from cbow_gpu.training.loop import Progress


@contextmanager
def open_progress_display(as_json: bool) -> Iterator[Callable[["Progress"], None]]:
    """Yield a `progress` callback for `train`. It prints JSON lines if `as_json` is set, and text otherwise."""
    if not sys.stderr.isatty():
        yield lambda progress: _print_progress(progress, as_json)
        return
    from cbow_gpu.training.display import TrainingProgressBar

    def update_display(progress: "Progress") -> None:
        if progress.event != "step":
            bar.clear()
        _print_progress(progress, as_json)
        bar(progress)

    with closing(TrainingProgressBar()) as bar:
        yield update_display


def _print_progress(progress: "Progress", as_json: bool) -> None:
    """Print the loss in `progress`, as JSON if `as_json` is set. A "step" event prints nothing."""
    if progress.event == "step":
        return
    unit, number = ("epoch", progress.epoch) if progress.event == "epoch" else ("step", progress.batches)
    validation = {} if progress.validation_loss is None else {"validation_loss": progress.validation_loss}
    if as_json:
        print_json(event=unit, **{unit: number}, loss=progress.loss, **validation)
    else:
        print_result(
            f"{unit} {number}  loss={progress.loss:.5f}"
            + (f"  validation={progress.validation_loss:.5f}" if validation else "")
        )

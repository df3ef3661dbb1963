"""Terminal output for a training run: log messages and a progress bar."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cbow_gpu.runtime import terminal
from cbow_gpu.training.loop import Callback, Progress

_BAR_FORMAT = "{percentage:3.0f}%|{bar:12}| {desc}  {elapsed}, {remaining} left"


class TrainingProgressBar:
    """A progress callback. The bar is created on the first call, so that it follows the run summary."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        if self._bar is None:
            self._bar = terminal.create_progress_bar(total=1, bar_format=_BAR_FORMAT, miniters=0)
        description = f"epoch {progress.epoch}  loss {progress.loss:.4f}  {progress.words_per_second:,.0f} words/s"
        self._bar.set_description_str(description, refresh=False)
        self._bar.update(min(progress.fraction, 1) - self._bar.n)
        # Notebooks accumulate output, so there only the last epoch forces a redraw.
        if progress.event == "epoch" and (progress.fraction >= 1 or not terminal.is_notebook()):
            self._bar.refresh()

    def clear(self) -> None:
        """Erase the bar so that a line can be printed. The next update redraws it."""
        if self._bar is not None:
            self._bar.clear()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def show_progress() -> Iterator[Callback]:
    """Yield a progress bar callback, and print INFO log records while the context is active.

    If the caller has enabled INFO logging, no handler is added, so that records are not printed twice.
    """
    log, bar, handler = logging.getLogger("cbow_gpu"), TrainingProgressBar(), terminal.LogHandler()
    level, propagate = log.level, log.propagate
    if not log.isEnabledFor(logging.INFO):
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
    try:
        yield bar
    finally:
        bar.close()
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate

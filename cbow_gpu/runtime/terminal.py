"""Terminal and notebook output: interactivity detection, progress bars and escaping of control codes."""

import logging
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

# Control codes, line separators and bidirectional formatting characters.
_CONTROL_PATTERN = r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"


def escape_control_codes(text: object) -> str:
    return re.sub(_CONTROL_PATTERN, lambda match: ascii(match[0])[1:-1], str(text))


def is_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def is_interactive() -> bool:
    return is_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def get_diagnostic_stream() -> TextIO:
    """Return stderr, or stdout in a notebook, which renders stderr in red."""
    return sys.stdout if is_notebook() else sys.stderr


class LogHandler(logging.Handler):
    """A logging handler that prints each record's message with control codes escaped."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_codes(record.getMessage()), file=get_diagnostic_stream(), flush=True)


def create_progress_bar(**options: Any) -> Any:
    """Return a text-mode tqdm bar, which needs no notebook widgets. `options` are passed to tqdm."""
    from tqdm import tqdm

    columns, rows = shutil.get_terminal_size()  # tqdm renders nothing if the terminal reports a size of 0
    return tqdm(file=get_diagnostic_stream(), leave=is_notebook(), ncols=columns - 1, nrows=rows, **options)


def track_progress[Item](
    items: Iterable[Item], total: int | None, unit: str, get_size: Callable[[Item], int]
) -> Iterator[Item]:
    """Yield `items`, advancing a progress bar by `get_size(item)` of `total`, with the label `unit`.

    The bar appears after one second, and only in a terminal or notebook.
    """
    if not is_interactive():
        yield from items
        return
    with create_progress_bar(total=total, unit=f" {unit}", unit_scale=True, delay=1) as progress_bar:
        for item in items:
            yield item
            progress_bar.update(get_size(item))

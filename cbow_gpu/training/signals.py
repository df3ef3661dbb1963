"""Deferring termination signals, so that a run stops between steps, when the weights are consistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ALWAYS_DEFERRED = signal.SIGINT, signal.SIGTERM
# A closed connection, a job scheduler's warning, a CPU time limit, and Ctrl-Break on Windows.
# These are deferred only if they have the default handler: nohup, for example, ignores SIGHUP.
DEFERRED_IF_FATAL = "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK"


@contextmanager
def defer_signals(enabled: bool) -> Iterator[list[int]]:
    """Yield a list that collects received signal numbers. It stays empty unless `enabled` on the main thread."""
    received: list[int] = []
    available = [getattr(signal, name) for name in DEFERRED_IF_FATAL if hasattr(signal, name)]
    fatal = [number for number in available if signal.getsignal(number) == signal.SIG_DFL]
    numbers = [*ALWAYS_DEFERRED, *fatal] if enabled and threading.current_thread() is threading.main_thread() else []
    old_handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

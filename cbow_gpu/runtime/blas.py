"""Thread limits for NumPy's BLAS library."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class _BlasLimits:
    """The process-wide BLAS thread limit: the minimum of `active_limits`, or the original limit if that is empty."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self.controller, self.lock = ThreadpoolController(), threading.Lock()
        self.active_limits: list[int] = []
        self.limiter: Any = None

    def update_limits(self, list_operation: Callable[[list[int], int], None], threads: int) -> None:
        with self.lock:
            list_operation(self.active_limits, threads)
            if self.limiter:
                self.limiter.restore_original_limits()
            self.limiter = self.controller.limit(limits=min(self.active_limits)) if self.active_limits else None


_get_blas_limits, _initialization_lock = cache(_BlasLimits), threading.Lock()


@contextmanager
def limit_blas_threads(threads: int) -> Iterator[None]:
    with _initialization_lock:
        limits = _get_blas_limits()
    limits.update_limits(list.append, threads)
    try:
        yield
    finally:
        limits.update_limits(list.remove, threads)

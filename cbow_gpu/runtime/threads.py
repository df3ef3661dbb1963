"""Thread pool utilities. They speed up only functions that release the GIL, as NumPy and Numba do."""

import ctypes
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

TASKS_PER_THREAD = 2  # pending tasks: one running, and one queued so that the thread is never idle
SEQUENTIAL_TASKS = 4  # pending tasks in a single-threaded pipeline stage


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, is_sequential: bool = False
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order. Unlike `Executor.map`, it reads `items` lazily.

    If `threads` is 1, the calls are made on this thread. Otherwise they are made on `threads` others or, if
    `is_sequential`, in order on one other, as a stage of a pipeline.
    """
    if threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    worker_count, max_pending = (1, SEQUENTIAL_TASKS) if is_sequential else (threads, TASKS_PER_THREAD * threads)
    with ThreadPoolExecutor(worker_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (pending[0].done() or len(pending) > max_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def exhaust_iterator(iterator: Iterator[object]) -> None:
    """Run `iterator` to its end, for its side effects."""
    deque(iterator, maxlen=0)


def start_in_background[Result](function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Call `function(*arguments)` on a new thread, and return its future."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


def release_freed_memory() -> None:
    """Release freed heap memory to the OS. glibc retains tens of megabytes per thread, even after it has exited."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

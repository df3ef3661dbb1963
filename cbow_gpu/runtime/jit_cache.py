"""A disk cache of compiled code. Every error is treated as a cache miss, and costs only a compilation.

Numba's cache numbers its files through an index, which concurrent processes can corrupt, and it is invalidated only
by changes to the function's own source file. Here, each file name is a hash of all inputs to the compilation.

Numba's private API is imported and called only where exceptions are suppressed. tests/runtime/test_jit_cache.py fails
if a change in that API disables the cache.
"""

import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import xxhash

log = logging.getLogger(__name__)

PACKAGE = Path(__file__).parent.parent
# The source files whose functions, types or constants are used by compiled code in other files.
SHARED_SOURCES = (
    "runtime/jit.py",
    "corpus/markers.py",
    "runtime/ragged.py",
    "corpus/id_file.py",
    "corpus/scanning/splitting.py",
    "kernels/params.py",
    "kernels/cpu/*.py",
    "nn/rng.py",
    "nn/windows.py",
)


class DiskCache:
    """A replacement for the `_cache` of a Numba dispatcher. Each signature has one file: a checksum, then the code."""

    def __init__(self, function: Callable[..., Any], null_cache: Any) -> None:
        """Cache the compiled code of `function`. `null_cache` is the dispatcher's original cache, which is a no-op."""
        from numba.core.caching import FunctionCache

        self._null_cache, self._numba_cache = null_cache, FunctionCache(function)
        self._source, self._function_name = Path(function.__code__.co_filename), function.__name__
        self.cache_path = self._numba_cache.cache_path

    def __getattr__(self, name: str) -> Any:
        """Return the attribute `name` of the no-op cache, so that the dispatcher may call any other method."""
        return getattr(self._null_cache, name)

    def load_overload(self, *args: Any, **kwargs: Any) -> Any:
        """Return `_load_code(*args, **kwargs)`, or None on any error, including a change of Numba's signature."""
        with suppress(Exception):
            return self._load_code(*args, **kwargs)
        _log_compilation()
        return None

    def save_overload(self, *args: Any, **kwargs: Any) -> None:
        """Call `_save_code(*args, **kwargs)` and ignore any error, including a change of Numba's signature."""
        with suppress(Exception):
            self._save_code(*args, **kwargs)

    def _load_code(self, signature: Any, context: Any) -> Any:
        """Return the compile result for `signature`. Numba's loader refreshes `context`, which takes 0.3 seconds."""
        from numba.core.runtime import rtsys

        rtsys.initialize(context)  # registers the runtime functions that compiled code calls
        path = self._get_path(signature, context.codegen())
        content = path.read_bytes()
        if content[:8] != xxhash.xxh3_64_digest(content[8:]):
            raise ValueError(f"The cache file {path} has an invalid checksum.")
        return self._numba_cache._impl.rebuild(context, pickle.loads(content[8:]))

    def _save_code(self, signature: Any, result: Any) -> None:
        """Write the compile `result` for `signature` atomically, and delete the files of other source versions."""
        from numba.core.serialize import dumps

        if not self._numba_cache._impl.check_cachable(result):
            return
        path = self._get_path(signature, result.codegen)
        path.parent.mkdir(parents=True, exist_ok=True)
        for other_path in path.parent.glob(f"{self._source.stem}.*.nb[ci]*"):
            if compute_fingerprint(self._source) not in other_path.name:
                other_path.unlink(missing_ok=True)
        code, partial_path = dumps(self._numba_cache._impl.reduce(result)), path.with_name(f"{path.name}.{os.getpid()}")
        try:
            partial_path.write_bytes(xxhash.xxh3_64_digest(code) + code)
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        """Return the cache file for the argument types in `signature` and the CPU that `codegen` targets."""
        key = self._numba_cache._index_key(signature, codegen), numba.__version__, sys.version
        digest = f"{compute_fingerprint(self._source)}-{xxhash.xxh3_64_hexdigest(repr(key).encode())}"
        return Path(self.cache_path, f"{self._source.stem}.{self._function_name}-{digest}.nbc")


@cache
def compute_fingerprint(source: Path) -> str:
    """Return a hash of the contents of `source` and of SHARED_SOURCES."""
    shared_paths = [path for pattern in SHARED_SOURCES for path in sorted(PACKAGE.glob(pattern))]
    return xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in (source, *shared_paths)))


@cache
def _log_compilation() -> None:
    log.info("Compiling, which takes several seconds. The code is cached for later runs.", extra={"terminal": True})

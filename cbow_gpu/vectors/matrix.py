"""The matrix and the key list of `Vectors`, which stay consistent when a user edits what `Vectors` returns."""

import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from cbow_gpu.runtime.errors import CbowError
from cbow_gpu.vectors.index import Index


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a view of `array` that cannot be written. A `Matrix` copies such a view before it exposes it."""
    view = array.view()
    view.flags.writeable = False
    return view


class Matrix:
    """A matrix and its search index, which is cached until the matrix changes.

    While a caller holds a writable reference to the matrix, each use of the index costs a pass to detect edits.
    """

    def __init__(self, values: np.ndarray, is_exposed: bool = False) -> None:
        """Wrap `values` without copying. `is_exposed` means that the caller may mutate it."""
        self.values, self.dim, self._may_have_changed = values, values.shape[1], is_exposed
        self._exposed: Callable[[], np.ndarray | None] = weakref.ref(values) if is_exposed else lambda: None
        self._index: Index | None = None
        self._fingerprint = b""  # of the values from which the index was built
        self._lock = threading.Lock()  # prevents a stale index from being read while another thread checks for edits

    def get_row(self, row: int) -> np.ndarray:
        return self.values[row]

    def get_writable_view(self) -> np.ndarray:
        """Return the values as a writable array, and check for edits for as long as any view of it is alive."""
        with self._lock:
            if (exposed := self._exposed()) is None:
                if not self.values.flags.writeable:  # it belongs to a model
                    self.values, self._index = self.values.copy(), None
                # NumPy makes a view of a view refer to the base array. A memoryview hides the base, so this array
                # becomes the base of the caller's views, and lives as long as any of them.
                exposed = np.asarray(self.values.data)
                self._exposed, self._may_have_changed = weakref.ref(exposed), True
            return exposed

    def get_index(self) -> Index:
        """Return the search index, which is the same object until the matrix changes."""
        with self._lock:
            if self._may_have_changed:
                is_referenced, fingerprint = self._exposed() is not None, _compute_fingerprint(self.values)
                if fingerprint != self._fingerprint:
                    self._fingerprint, self._index = fingerprint, None
                self._may_have_changed = is_referenced
            self._index = self._index or Index(self.values)
            return self._index


def _compute_fingerprint(matrix: np.ndarray) -> bytes:
    """Return `matrix` times a pseudo-random vector. Nearly every edit changes it, and it is faster than a hash."""
    with np.errstate(all="ignore"):
        return (matrix @ np.cos(np.arange(matrix.shape[1], dtype=np.float32) ** 2)).tobytes()


class LazyMatrix(Matrix):
    """A matrix that is expensive to compute. It computes single rows until `values` is first used."""

    def __init__(
        self, dim: int, compute_row: Callable[[int], np.ndarray], compute_all: Callable[[], np.ndarray]
    ) -> None:
        super().__init__(np.empty((0, dim), np.float32))
        del self.values  # which would shadow the cached property
        self._compute_row, self._compute_all = compute_row, compute_all

    @cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        return self._compute_all()

    def get_row(self, row: int) -> np.ndarray:
        return self.values[row] if "values" in vars(self) else self._compute_row(row)


class ImmutableList(list[Any]):
    """A list, as gensim's `index_to_key` is, that cannot be mutated. Its copies are ordinary lists."""

    def _reject_mutation(self, *_: Any, **__: Any) -> NoReturn:
        raise CbowError(
            "index_to_key cannot be changed. Edit a copy, use add_vectors, or create Vectors(keys, matrix)."
        )

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = extend = insert = pop = remove = clear = sort = reverse = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

"""A matrix whose rows are looked up by key."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from cbow_gpu.corpus.query_reader import QueryReader
from cbow_gpu.io.keys import Key, find_row
from cbow_gpu.runtime.errors import CbowError, OptionError, UnknownWordError
from cbow_gpu.vectors.composers import Composer
from cbow_gpu.vectors.matrix import ImmutableList, Matrix, make_read_only
from cbow_gpu.vectors.search import normalize_rows
from cbow_gpu.vectors.suggestions import suggest_keys

# Unknown counts are estimated from the rank, by Zipf's law. Fitted on Wikipedia.
MIN_ESTIMATED_COUNT, ZIPF_EXPONENT = 10, 1.1


class KeyedMatrix:
    """Row i of `vectors` (V, D) belongs to `index_to_key[i]`.

    `vectors[3]` looks up the item whose id is 3. For the fourth row, write `vectors.vectors[3]`.
    """

    def __init__(
        self,
        keys: Sequence[Key],
        vectors: np.ndarray | Matrix,
        reader: QueryReader | None = None,
        composer: Composer | None = None,
        counts: np.ndarray | None = None,
    ) -> None:
        """Create vectors from `keys` and a matrix.

        Parameters
        ----------
        keys
            Distinct words or item ids.
        vectors
            The matrix (V, D). A float32 array is not copied.
        reader
            Normalises a query as the corpus was normalised.
        composer
            Computes the vector of a word that has no row.
        counts
            Each key's count (V,) in the corpus.
        """
        self._keys, self._index = ImmutableList(keys), dict(zip(keys, range(len(keys)), strict=True))
        if (duplicate_count := len(keys) - len(self._index)) > 0:
            raise CbowError(f"Vectors requires distinct keys, but keys contains {duplicate_count:,} duplicate(s).")
        self._matrix = vectors if isinstance(vectors, Matrix) else self._wrap_matrix(vectors)
        self._reader, self._composer, self._normalize = reader, composer, reader.normalize_query if reader else str
        self.counts = counts  # (V,): how often each key occurred, if that is known

    @property
    def index_to_key(self) -> list[Key]:
        return self._keys

    @property
    def key_to_index(self) -> Mapping[Key, int]:
        return MappingProxyType(self._index)

    @property
    def vector_size(self) -> int:
        return self._matrix.dim

    @property
    def vectors(self) -> np.ndarray:
        """The matrix (V, D). It is writable unless there are subwords, whose vectors would become inconsistent."""
        return self.read_only if self._composer else self._matrix.get_writable_view()

    @vectors.setter
    def vectors(self, matrix: np.ndarray) -> None:
        self._check_editable()
        self._matrix = self._wrap_matrix(matrix)

    @property
    def read_only(self) -> np.ndarray:
        """A read-only view of the matrix. Unlike `vectors`, it does not make queries check for edits."""
        return make_read_only(self._matrix.values)

    @property
    def norms(self) -> np.ndarray:
        """(V,): the rows' norms, or 1 for a row of zeros. It is the same object until the matrix changes."""
        return self._matrix.get_index().norms

    @property
    def estimated_counts(self) -> np.ndarray:
        """The counts if they are known, or else an estimate from the rank: files list keys by descending count."""
        if self.counts is not None:
            return self.counts
        return (MIN_ESTIMATED_COUNT * (len(self) / np.arange(1, len(self) + 1)) ** ZIPF_EXPONENT).astype(np.int64)

    def __repr__(self) -> str:
        return f"<Vectors: {len(self):,} keys, {self.vector_size} dimensions>"

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __contains__(self, key: Key) -> bool:
        """Return whether `key` has a row, or a vector computed from subwords."""
        return self._find_vector(key) is not None

    def __getitem__(self, keys: Key | Iterable[Key]) -> np.ndarray:
        if isinstance(keys, str) or not isinstance(keys, Iterable):
            return self.get_vector(keys)
        return np.array([self.get_vector(key) for key in keys], np.float32).reshape(-1, self.vector_size)

    def __setitem__(self, keys: Key | list[Key], weights: np.ndarray) -> None:
        self.add_vectors(keys, weights, replace=True)

    def has_index_for(self, key: Key) -> bool:
        """Return whether `key` has a row. Unlike `in`, this ignores subwords.

        Parameters
        ----------
        key
            A word or an item id.

        Returns
        -------
        bool
        """
        return self._find_row(key) is not None

    def get_index(self, key: Key, default: int | None = None) -> int:
        """Return the row index of `key`.

        Parameters
        ----------
        key
            A word or an item id.
        default
            The result if `key` has no row. If it is None, a KeyError is raised instead.

        Returns
        -------
        int
        """
        row = self._find_row(key)
        if (index := default if row is None else row) is None:
            raise self._build_unknown_key_error(key)
        return index

    def get_vector(self, key: Key, norm: bool = False) -> np.ndarray:
        """Return a copy of the vector of `key`, or raise a KeyError if it has none.

        Parameters
        ----------
        key
            A word or an item id.
        norm
            Whether to scale the vector to norm 1.

        Returns
        -------
        np.ndarray
            The vector (D,).
        """
        if (vector := self._find_vector(key)) is None:
            raise self._build_unknown_key_error(key)
        return normalize_rows(vector) if norm else vector.copy()

    def get_vecattr(self, key: Key, attr: str) -> int:
        """Return the attribute `attr` of `key`.

        Parameters
        ----------
        key
            A word or an item id.
        attr
            Must be "count".

        Returns
        -------
        int
            The count of `key` in the corpus.
        """
        if attr != "count" or self.counts is None:
            raise OptionError(
                f"attr must be 'count', got {attr!r}."
                if attr != "count"
                else "attr 'count' is unavailable: these vectors were loaded or created without counts."
            )
        return int(self.counts[self.get_index(key)])

    def get_normed_vectors(self) -> np.ndarray:
        """Return a copy of the matrix with each row scaled to norm 1.

        Returns
        -------
        np.ndarray
            The matrix (V, D).
        """
        return normalize_rows(self.read_only)

    def unit_normalize_all(self) -> None:
        """Replace the matrix with a copy in which each row has norm 1."""
        self.vectors = self.get_normed_vectors()

    def add_vector(self, key: Key, vector: np.ndarray) -> int:
        """Add `key`. This copies the matrix, so prefer `add_vectors` for many keys.

        Parameters
        ----------
        key
            A word or an item id.
        vector
            Its vector (D,).

        Returns
        -------
        int
            The row index of `key`.
        """
        self.add_vectors(key, vector)
        return self.get_index(key)

    def add_vectors(self, keys: Key | Sequence[Key], weights: Any, *, replace: bool = False) -> None:
        """Add `keys` with the vectors `weights`.

        Parameters
        ----------
        keys
            One key or N keys.
        weights
            Their vectors (N, D).
        replace
            Whether to overwrite the vector of an existing key.
        """
        self._check_editable()
        keys = [keys] if isinstance(keys, str) or not isinstance(keys, Iterable) else list(keys)
        rows = np.atleast_2d(np.asarray(weights, np.float32))
        if rows.shape != (len(keys), self.vector_size):
            raise OptionError(f"weights must have shape {(len(keys), self.vector_size)}, got {rows.shape}.")
        existing = [find_row(key, self._index) for key in keys]
        if replace and (replaced := {row: index for index, row in enumerate(existing) if row is not None}):
            self.vectors[list(replaced)] = rows[list(replaced.values())]
        if new := {keys[index]: index for index, row in enumerate(existing) if row is None}:
            matrix = Matrix(np.vstack([self.read_only, rows[list(new.values())]]))
            counts = None if self.counts is None else np.pad(self.counts, (0, len(new)))
            KeyedMatrix.__init__(self, [*self._keys, *new], matrix, self._reader, None, counts)

    def vectors_for_all(self, keys: Iterable[Key], allow_inference: bool = True) -> Self:
        """Return new vectors for those of `keys` that have a vector.

        Parameters
        ----------
        keys
            The keys to select, in order.
        allow_inference
            Whether to compute the vectors of out-of-vocabulary words from subwords.

        Returns
        -------
        Vectors
        """
        has_vector = self.__contains__ if allow_inference else self.has_index_for
        known = list(filter(has_vector, dict.fromkeys(keys)))
        has_counts = self.counts is not None and all(map(self.has_index_for, known))
        counts = np.array([self.get_vecattr(key, "count") for key in known], np.int64) if has_counts else None
        return type(self)(known, Matrix(self[known]), self._reader, None, counts)

    def truncate(self, limit: int) -> Self:
        """Return a copy with only the first `limit` keys, which are usually the most frequent.

        Parameters
        ----------
        limit
            The number of keys to keep.

        Returns
        -------
        Vectors
        """
        matrix, counts = Matrix(self.read_only[:limit].copy()), None if self.counts is None else self.counts[:limit]
        return type(self)(self._keys[:limit], matrix, self._reader, self._composer, counts)

    def _wrap_matrix(self, matrix: np.ndarray) -> Matrix:
        """Wrap `matrix` without copying; the caller may mutate it."""
        matrix = np.asarray(matrix, np.float32)
        if matrix.ndim != 2 or len(matrix) != len(self._keys):
            raise CbowError(
                f"vectors must have a row for each key: expected shape ({len(self)}, D), got {matrix.shape}."
            )
        return Matrix(matrix, is_exposed=True)

    def _check_editable(self) -> None:
        if self._composer:
            raise CbowError(
                f"{self!r} has subwords and cannot be changed: its n-gram vectors would become inconsistent. "
                "Create a writable copy with Vectors(vectors.index_to_key, vectors.vectors.copy())."
            )

    def _find_row(self, key: Key) -> int | None:
        return find_row(key, self._index, self._normalize)

    def _find_vector(self, key: Key) -> np.ndarray | None:
        if (row := self._find_row(key)) is not None:
            return self._matrix.get_row(row)
        return self._composer(self._normalize(str(key))) if self._composer else None

    def _build_unknown_key_error(self, key: Any) -> UnknownWordError:
        suggestions = suggest_keys(str(key), list(map(str, self._keys)))
        hint = f" Did you mean {' or '.join(map(repr, suggestions))}?" if suggestions else ""
        return UnknownWordError(f"{key!r} is not in the vocabulary.{hint}")

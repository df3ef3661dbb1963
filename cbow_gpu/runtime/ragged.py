"""Variable-length segments in one array, such as the n-grams of each word or the tokens of each text."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """Segment s is values[starts[s]:starts[s + 1]]. Compiled code accepts it; methods need host arrays."""

    starts: Any  # (S + 1,) int64
    values: Any

    @classmethod
    def from_sizes(cls, sizes: Any, values: np.ndarray) -> "Ragged":
        return cls(np.append(0, np.cumsum(sizes, dtype=np.int64)), values)

    @property
    def segment_count(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def get_segment_indices(self) -> np.ndarray:
        """Return the segment index of each element of `values`."""
        return np.repeat(np.arange(self.segment_count, dtype=np.int32), self.sizes)

    def get_range(self, segments: slice) -> "Ragged":
        starts = self.starts[segments.start : segments.stop + 1]
        return Ragged(starts - starts[0], self.values[starts[0] : starts[-1]])

    def concatenate_segments(self, indices: np.ndarray) -> np.ndarray:
        """Return the concatenated values of the segments at `indices`. A negative index counts from the end."""
        sizes = self.sizes[indices]
        offsets = np.repeat(self.starts[1:][indices] - np.cumsum(sizes), sizes)
        return self.values[offsets + np.arange(len(offsets))]

    def filter_values(self, is_kept: np.ndarray) -> "Ragged":
        return Ragged(np.append(0, np.cumsum(is_kept))[self.starts], self.values[is_kept])

    def map_arrays(self, function: Callable[[Any], Any]) -> "Ragged":
        """Return a `Ragged` with `function`, such as a backend's `to_device`, applied to `starts` and `values`."""
        return Ragged(*map(function, self))

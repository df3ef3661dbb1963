"""Partitioning of a corpus across MPI ranks, independently of file formats."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cbow_gpu.runtime.errors import CbowError

Allgather = Callable[[Any], list[Any]]  # maps this rank's value to the list of all ranks' values


class Extent(NamedTuple):
    """The byte range [`start`, `stop`) of a file of `size` bytes. The reader aligns both ends to split points."""

    path: Path
    start: int = 0
    stop: int = 1
    size: int = 1

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.stop == self.size


@dataclass(frozen=True)
class Shard:
    """The partition of a corpus that MPI rank `rank` of `rank_count` reads. The default is the entire corpus."""

    rank: int = 0
    rank_count: int = 1
    allgather: Allgather = lambda value: [value]

    def select_extents(self, paths: Sequence[Path]) -> Iterator[Extent]:
        """Yield the extents of this shard: an equal byte range of the concatenation of `paths`."""
        if self.rank_count == 1:
            yield from map(Extent, paths)
            return
        if streams := [path for path in paths if not path.is_file()]:
            raise CbowError(
                f"MPI ranks cannot share standard input or a pipe, got {str(streams[0])!r}. Save the text as a file."
            )
        sizes = [path.stat().st_size for path in paths]
        start, stop = (sum(sizes) * rank // self.rank_count for rank in (self.rank, self.rank + 1))
        for path, size, offset in zip(paths, sizes, itertools.accumulate(sizes, initial=0), strict=False):
            if max(start, offset) < min(stop, offset + size):
                yield Extent(path, max(start - offset, 0), min(stop - offset, size), size)

    def select_items[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Return this shard's `items`, which are assigned to ranks round-robin."""
        return itertools.islice(items, self.rank, None, self.rank_count)

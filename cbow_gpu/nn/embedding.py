"""The embedding layer, which maps word ids to vectors."""

from collections.abc import Callable

from cbow_gpu.nn.gradient import Gradient, Weights
from cbow_gpu.runtime.backend import Array, Backend
from cbow_gpu.runtime.ragged import Ragged

EmbeddingBackward = Callable[[Array], list[Gradient]]


class BagEmbedding:
    """An embedding that averages a word's row in `inputs` and the rows in `subwords` that `bags` lists for it."""

    def __init__(self, backend: Backend, bags: Ragged | None, exact: bool) -> None:
        """Upload `bags` to the device of `backend`.

        If `exact` is false, each row receives the undivided gradient of the mean, as in fastText.
        """
        self.backend, self.exact = backend, exact
        self.bags = bags.map_arrays(backend.to_device) if bags else None
        self.table_names = ("inputs", "subwords") if bags else ("inputs",)

    def forward(self, weights: Weights, words: Array) -> tuple[Array, EmbeddingBackward]:
        """Return the vectors (N, D) of `words` (N,), and the backward pass that maps their gradient to `weights`."""
        xp, total = self.backend.xp, weights["inputs"][words]
        if self.bags is None:
            return total, lambda d_vectors: [Gradient("inputs", words, d_vectors)]
        stops = self.bags.starts[words + 1]
        sizes = stops - self.bags.starts[words]
        ends = xp.cumsum(sizes)
        entries = xp.arange(int(ends[-1]))  # indices into the concatenation of the words' bags
        bag_indices = xp.searchsorted(ends, entries, "right")
        rows = self.bags.values[(stops - ends)[bag_indices] + entries]
        if len(rows):
            self.backend.add_rows(total, bag_indices, xp.ones(len(rows), total.dtype), weights["subwords"][rows])
        row_counts = (1 + sizes[:, None]).astype(total.dtype)

        def backward(d_vectors: Array) -> list[Gradient]:
            d_rows = d_vectors / row_counts if self.exact else d_vectors
            return [Gradient("inputs", words, d_rows), Gradient("subwords", rows, d_rows[bag_indices])]

        return total / row_counts, backward

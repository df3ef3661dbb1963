"""The binary tree of hierarchical softmax, in which frequent words have short paths."""

from collections import deque

import numpy as np


class HuffmanTree:
    """A Huffman tree. Nodes 0..V - 2 are internal, in descending order of weight. Word w is node V - 1 + w."""

    def __init__(self, counts: np.ndarray) -> None:
        self.internal_node_count = len(counts) - 1
        order = np.argsort(counts, kind="stable")
        leaves = deque(
            zip(np.maximum(counts, 1)[order].tolist(), (self.internal_node_count + order).tolist(), strict=True)
        )
        merged: deque[tuple[int, int]] = deque()  # created in ascending order of weight, so no heap is needed

        def pop_min_node() -> tuple[int, int]:
            is_leaf = leaves and (not merged or leaves[0][0] <= merged[0][0])
            return (leaves if is_leaf else merged).popleft()

        self.parents = np.zeros(2 * self.internal_node_count + 1, np.int32)
        self.codes = np.zeros(2 * self.internal_node_count + 1, np.int8)
        for node in reversed(range(self.internal_node_count)):
            (left_weight, left), (right_weight, right) = pop_min_node(), pop_min_node()
            self.parents[left] = self.parents[right] = node
            self.codes[left], self.codes[right] = 1, -1
            merged.append((left_weight + right_weight, node))

    def compute_levels(self) -> list[np.ndarray]:
        """Return an array of the node indices at each depth, starting with the root's children."""
        ancestors: np.ndarray
        depths, ancestors = np.zeros(len(self.parents), int), np.arange(len(self.parents))
        while ancestors.any():
            depths, ancestors = depths + (ancestors > 0), self.parents[ancestors]
        return [np.flatnonzero(depths == depth) for depth in range(1, depths.max() + 1)]

    def compute_paths(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each word's path (V, L) of internal nodes to the root, and its zero-padded code (V, L) of 1 and -1."""
        nodes: np.ndarray
        nodes, paths, codes = self.internal_node_count + np.arange(self.internal_node_count + 1), [], []
        while nodes.any():
            codes.append(self.codes[nodes])
            paths.append(nodes := self.parents[nodes])
        return np.stack(paths, axis=1), np.stack(codes, axis=1)

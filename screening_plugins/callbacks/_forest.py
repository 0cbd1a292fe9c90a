"""A round's trees as a host grew them. They lie end to end, so a round costs one call of each step."""

from typing import NamedTuple

import numpy as np

from screening_plugins.native import _hosts


class Decision(NamedTuple):
    """Each array has an entry for each node of a forest."""

    keep: np.ndarray  # True at the splits that stay
    step: np.ndarray  # what each node adds to a margin after screening


class Forest:
    """`leaves` is always (n_trees, n_rows): the node that a row fell in, counted from its tree's root."""

    def __init__(
        self, n_outputs: int, starts: list[int], children: np.ndarray, gain: np.ndarray, step: np.ndarray
    ) -> None:
        self.n_outputs = n_outputs  # the parallel trees of an output are neighbours
        self.starts = starts  # each tree's root, then the number of nodes
        self.children = children  # int32 (2, n_nodes), counted from the tree's root; LEAF at a leaf
        self.gain = gain
        self.step = step  # what a node would add to a margin as a leaf, learning rate included
        arrays = np.array(starts, np.int32), children[0], children[1], gain, step
        self.struct = _hosts.Struct("forest", self.n_trees, n_outputs, *arrays)

    @property
    def n_trees(self) -> int:
        return len(self.starts) - 1

    @property
    def n_splits(self) -> int:
        return (self.starts[-1] - self.n_trees) // 2

    def find_leaves(
        self, before: np.ndarray, after: np.ndarray, n_threads: int, scale: float = 1
    ) -> np.ndarray | None:
        """Name the leaves from the host's (n_outputs, n_rows) scores around the round, if those tell."""
        if self.n_trees != self.n_outputs:
            return None
        return _hosts.find_leaves(self.struct, before, after, scale, n_threads)

    def add_to(self, margins: np.ndarray, leaves: np.ndarray, decision: Decision, n_threads: int) -> None:
        _hosts.add_steps(self.struct, decision.step, leaves, margins, n_threads)

    def is_unchanged_by(self, decision: Decision) -> bool:
        """Whether the host's own running scores are already the screened ones."""
        return np.array_equal(self.step, decision.step)

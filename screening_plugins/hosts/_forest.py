"""A round's trees as a host grew them. They lie end to end, so a round costs one call of each step."""

from typing import NamedTuple

import numpy as np

from screening_plugins.native import _hosts
from screening_plugins.trees._tree import LEAF


class Decision(NamedTuple):
    """Each array has an entry for each node of a forest."""

    keep: np.ndarray  # True at the splits that stay
    step: np.ndarray  # what each node adds to a margin after screening


class RoundTrees:
    """`leaves` is always (n_trees, n_rows): the node that a row fell in, counted from its tree's root."""

    # Where the host's settings call for them, each has an entry for each node.
    directions: np.ndarray | None = None  # int8: 1 if the right child must not lie below the left, or -1
    penalties: np.ndarray | None = None  # what the host adds to its L2 penalty at this node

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

    def add_to(self, margins: np.ndarray, leaves: np.ndarray, step: np.ndarray, n_threads: int) -> None:
        _hosts.add_steps(self.struct, step, leaves, margins, n_threads)

    def is_unchanged_by(self, decision: Decision) -> bool:
        """Whether the host's own running scores are already the screened ones."""
        return np.array_equal(self.step, decision.step)

    def average_leaves(self, hessian: np.ndarray) -> None:
        """Give each split the mean of the leaves below it, where the host has refitted only the leaves."""
        roots, weight = np.repeat(self.starts[:-1], np.diff(self.starts)), np.maximum(hessian, 1e-30)
        for node in np.flatnonzero(self.children[0] != LEAF)[::-1]:
            pair = roots[node] + self.children[:, node]
            weight[node] = weight[pair].sum()
            self.step[node] = self.step[pair] @ weight[pair] / weight[node]

    def shifted(self, decision: Decision, bias: np.ndarray) -> Decision:
        """The decision with each output's `bias` added to every node, shared among its parallel trees."""
        n_parallel = self.n_trees // self.n_outputs
        by_tree = np.repeat(bias / n_parallel, n_parallel)
        return decision._replace(step=decision.step + np.repeat(by_tree, np.diff(self.starts)))


class Round(NamedTuple):
    """The split counts are over all of the round's trees."""

    proposed: int
    kept: int
    screened: tuple[RoundTrees, Decision] | None = None  # None if the host keeps the trees itself

    @classmethod
    def of(cls, forest: RoundTrees, decision: Decision) -> "Round":
        return cls(forest.n_splits, int(np.count_nonzero(decision.keep)), (forest, decision))

    def scaled(self, factor: float) -> "Round":
        assert self.screened is not None
        forest, decision = self.screened
        return self._replace(screened=(forest, decision._replace(step=decision.step * factor)))

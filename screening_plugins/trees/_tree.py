"""The shape of a tree. Split conditions, values and sums are arrays beside it, indexed by node."""

from dataclasses import dataclass

import numpy as np

LEAF = -1


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root, and children come after their parent: one pass in order is top-down."""

    left: np.ndarray  # int32; LEAF at a leaf
    right: np.ndarray

    def __len__(self) -> int:
        return len(self.left)

    @property
    def splits(self) -> np.ndarray:
        """The nodes that have children, parents first."""
        return np.flatnonzero(self.left != LEAF)

    def depths(self) -> np.ndarray:
        depths = np.zeros(len(self), np.int32)
        for node in self.splits:
            depths[self.left[node]] = depths[self.right[node]] = depths[node] + 1
        return depths

    def pruned(self, keep: np.ndarray) -> tuple["Tree", np.ndarray]:
        """Return the tree of the kept splits, and each of its nodes' index in this one.

        A kept split's parent must be kept too, as in a rule's verdict. Nodes stay in order.
        """
        reached = np.zeros(len(self), bool)
        reached[0] = reached[self.left[keep]] = reached[self.right[keep]] = True
        origin = np.flatnonzero(reached)
        renumbered = np.cumsum(reached, dtype=np.int32) - 1
        left, right = (np.where(keep, renumbered[side], LEAF)[origin] for side in (self.left, self.right))
        return Tree(left, right), origin

"""A tree as a host grew it, and the leaf that each row fell in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from screening_plugins.core._tree import LEAF, Tree
from screening_plugins.native import _hosts


@dataclass(frozen=True)
class GrownTree:
    """Each array has an entry for each node. The adapters add what they need to write the tree back."""

    tree: Tree
    output: int  # the class or target that it adds to
    gain: np.ndarray
    hessian: np.ndarray
    step: np.ndarray  # what the node would add to a margin as a leaf, learning rate included

    @cached_property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.tree.left == LEAF).astype(np.int32)


def can_tell_apart(steps: np.ndarray, largest_score: float, dtype: type[np.floating]) -> bool:
    """Whether leaves with these steps still differ once added to scores of this size and precision."""
    # Adding to zero is exact, however small the step.
    error = min(float(np.finfo(dtype).eps) * (largest_score + np.abs(steps).max()), 2 * largest_score)
    return bool((np.diff(np.sort(steps)) > 2 * error).all())


def find_leaves(changes: np.ndarray, steps: np.ndarray, nodes: np.ndarray, n_threads: int) -> np.ndarray:
    """Name each row's leaf by the change in the host's running score, which is far quicker than a walk.

    `steps` are the values of the leaves `nodes`, and must pass `can_tell_apart`.
    """
    order = np.argsort(steps)
    return _hosts.nearest_leaves(changes, steps[order], nodes[order], n_threads)


def add_trees(
    margins: np.ndarray,
    trees: Sequence[GrownTree],
    leaves: Sequence[np.ndarray],
    steps: Sequence[np.ndarray],
    n_threads: int,
) -> None:
    for tree, row_leaves, node_steps in zip(trees, leaves, steps, strict=True):
        _hosts.add_outputs(margins[tree.output], row_leaves, node_steps, n_threads)

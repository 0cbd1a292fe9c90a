"""The specification of monotone and interaction constraints.

The search only skips splits whose Newton values run the wrong way. What makes a tree monotone is the clamp
below, which comes last, and so also covers screening's shrinkage and the refit on all rows.
"""

from collections.abc import Sequence

import numpy as np

from screening_plugins.trees._tree import Tree


def allowed_features(groups: np.ndarray, path: Sequence[int]) -> np.ndarray:
    """Which features share a group with all of those that a node's ancestors split on."""
    return np.logical_or.reduce(groups[groups[:, list(path)].all(axis=1)])


def clamp_outputs(tree: Tree, directions: Sequence[int], output: np.ndarray) -> np.ndarray:
    """Top down, each constrained split gets a pivot, and its two subtrees must stay on either side of it.

    `directions` has an entry for each of the tree's splits.
    """
    output, bounds = output.copy(), np.tile([-np.inf, np.inf], (len(tree), 1))
    for node, direction in zip(tree.splits, directions, strict=True):
        children = [tree.left[node], tree.right[node]]
        bounds[children] = bounds[node]
        if direction:
            lower, upper = children[::direction]
            low, high = np.clip(output[[lower, upper]], *bounds[node])
            bounds[lower, 1] = bounds[upper, 0] = (
                (low + high) / 2 if low <= high else np.clip(output[node], high, low)
            )
        output[children] = np.clip(output[children], *bounds[children].T)
    return output

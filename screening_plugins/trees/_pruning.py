"""Removing the subtrees that move the margins least."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from screening_plugins.trees._forest import Forest
from screening_plugins.trees._tree import LEAF


def pruned(forest: Forest, shares: Sequence[float]) -> Iterator[Forest]:
    """With about each of these falling shares of its splits. An oblivious forest loses whole levels."""
    trees, worth = forest.trees, _subtree_worth(forest)
    is_split = trees.left != LEAF
    for cut in np.quantile(worth[is_split] if is_split.any() else 0, 1 - np.array(shares)):
        trees, reached = trees.pruned(worth >= cut)
        worth = worth[reached]
        yield replace(forest, trees=trees)


def _subtree_worth(forest: Forest) -> np.ndarray:
    """For each node, the squared steps of all the splits from it down, weighed by their hessians."""
    trees, left = forest.trees, forest.trees.left_children()
    levels, nodes = [], trees.offsets[:-1]
    while len(nodes := nodes[trees.left[nodes] != LEAF]):
        levels.append(nodes)
        nodes = np.concatenate([left[nodes], left[nodes] + 1])
    tree_of = np.repeat(np.arange(len(trees)), np.diff(trees.offsets))
    worth = np.zeros(len(left))
    for nodes in reversed(levels):
        for child in (left[nodes], left[nodes] + 1):
            worth[nodes] += (
                worth[child] + trees.hessian[child] * (trees.value[child] - trees.value[nodes]) ** 2
            )
        if forest.oblivious:
            tree = tree_of[nodes]
            worth[nodes] = np.bincount(tree, worth[nodes])[tree] / np.bincount(tree)[tree]
    # Outputs may be in different units.
    output = tree_of % forest.n_outputs
    totals = np.bincount(output[trees.offsets[:-1]], worth[trees.offsets[:-1]])
    return worth / np.where(totals > 0, totals, 1)[output]

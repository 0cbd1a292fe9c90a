"""Removing the subtrees that move the margins least."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from screening_plugins.trees._forest import Forest
from screening_plugins.trees._tree import LEAF


def pruned(forest: Forest, shares: Sequence[float]) -> Iterator[Forest]:
    """With about each share of its splits. An oblivious forest loses whole levels."""
    is_split = forest.trees.left != LEAF
    if not is_split.any():
        return itertools.repeat(forest, len(shares))
    worth = _subtree_worth(forest)
    cuts = np.quantile(worth[is_split], 1 - np.array(shares))
    return (replace(forest, trees=forest.trees.pruned(worth >= cut)) for cut in cuts)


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

"""Removing the subtrees that move the margins least."""

from dataclasses import replace

import numpy as np

from screening_plugins.training._boosting import Fit
from screening_plugins.trees._forest import Forest
from screening_plugins.trees._tree import LEAF


def prune(fit: Fit, share: float) -> Fit:
    """Keep about this share of the splits. An oblivious tree loses whole levels."""
    forest, trees = fit.forest, fit.forest.trees
    is_split = trees.left != LEAF
    if share >= 1 or not is_split.any():
        return fit
    worth = _subtree_worth(forest)
    pruned = trees.pruned(worth >= np.quantile(worth[is_split], 1 - share))
    kept = (np.diff(pruned.offsets) // 2).reshape(-1, forest.n_outputs).sum(axis=1).tolist()
    history = [record | {"kept": count} for record, count in zip(fit.history, kept, strict=True)]
    return fit._replace(forest=replace(forest, trees=pruned), history=history)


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

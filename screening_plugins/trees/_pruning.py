"""Removing the subtrees that move the margins least."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from screening_plugins.native._pruning import subtree_worth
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
    """As a share of its output's, since outputs may be in different units."""
    trees, n_outputs = forest.trees, forest.n_outputs
    worth = subtree_worth(trees, forest.oblivious)
    totals = worth[trees.offsets[:-1]].reshape(-1, n_outputs).sum(axis=0)
    return worth / np.tile(np.where(totals > 0, totals, 1), forest.n_rounds).repeat(np.diff(trees.offsets))

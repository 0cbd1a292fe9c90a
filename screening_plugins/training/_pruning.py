"""Removing the subtrees that move the margins least."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins.training._boosting import Fit
from screening_plugins.training._pilots import HeldOutRows
from screening_plugins.trees._forest import Forest
from screening_plugins.trees._tree import LEAF

KEPT_SHARES = 0.5, 0.35, 0.25, 0.18, 0.125, 0.06  # of the splits
# Pruning may cost at most the first share of the loss that is left, and the second of what the trees gained.
LOSS_COST, GAIN_COST = 0.002, 0.02
MOST_SCALE = 1.5


class Pruning(NamedTuple):
    kept_share: float
    scales: np.ndarray  # of each output's remaining values, which make up for the removed ones
    margins: np.ndarray  # of the held-out rows
    loss: float


def choose_pruning(forests: Sequence[Forest], held_out: HeldOutRows) -> Pruning:
    """The most that the held-out rows allow. There is a forest for each fold."""
    start, whole = held_out.margins([forest.head(0) for forest in forests]), held_out.margins(forests)
    best = Pruning(1.0, np.ones(len(whole)), whole, held_out.mean_loss(whole))
    gain = max(held_out.mean_loss(start) - best.loss, 0)
    limit = best.loss + min(LOSS_COST * held_out.left_to_gain(whole), GAIN_COST * gain)
    for share, *pruned in zip(
        KEPT_SHARES, *(_pruned(forest, KEPT_SHARES) for forest in forests), strict=True
    ):
        steps = held_out.margins(pruned) - start
        # Least squares against the whole forest's margins. It reads no label, so it cannot overfit.
        squares = np.maximum(np.sum(steps**2, axis=1), np.finfo(float).tiny)
        scales = np.clip(np.sum(steps * (whole - start), axis=1) / squares, 1, MOST_SCALE)
        margins = start + scales[:, None] * steps
        if not (loss := held_out.mean_loss(margins)) <= limit:
            break
        best = Pruning(share, scales, margins, loss)
    return best


def prune(fit: Fit, share: float, scales: np.ndarray) -> Fit:
    if share == 1:
        return fit
    (forest,) = _pruned(fit.forest, [share])
    trees = forest.trees.scaled(np.tile(scales, forest.n_rounds))
    kept = (np.diff(trees.offsets) // 2).reshape(-1, forest.n_outputs).sum(axis=1).tolist()
    history = [record | {"kept": count} for record, count in zip(fit.history, kept, strict=True)]
    return fit._replace(forest=replace(forest, trees=trees), history=history)


def _pruned(forest: Forest, shares: Sequence[float]) -> Iterator[Forest]:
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

"""A fitted forest in the user's terms: importances, a table of nodes, and trees for export."""

from __future__ import annotations

import math

import numpy as np

from screening_plugins.conjunctions._as_trees import conditions_of
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.trees._ensemble import Condition, Ensemble, Node
from screening_plugins.trees._forest import NO_SET, Forest
from screening_plugins.trees._tree import LEAF


def importances(fitted: Fitted) -> np.ndarray:
    trees, n_columns = fitted.forest.trees, fitted.schema.n_columns
    splits = np.flatnonzero(trees.left != LEAF)
    left = trees.left[splits] + np.repeat(trees.offsets[:-1], np.diff(trees.offsets))[splits]
    # The raw gain would count in full a split that screening shrank to nearly nothing.
    moved = sum(
        trees.hessian[side] * (trees.value[side] - trees.value[splits]) ** 2 for side in (left, left + 1)
    )
    gains = np.zeros(len(fitted.forest.bins))
    np.add.at(gains, trees.feature[splits], moved)
    for rule, gain in zip(fitted.rules, gains[n_columns:], strict=True):
        np.add.at(gains, [condition.column for condition in rule.conditions], gain / len(rule.conditions))
    return gains[:n_columns] / (gains[:n_columns].sum() or 1)


def node_table(fitted: Fitted) -> dict[str, np.ndarray]:
    forest, trees = fitted.forest, fitted.forest.trees
    tree = np.repeat(np.arange(len(trees)), np.diff(trees.offsets))
    is_leaf = trees.left == LEAF
    names = np.array([*fitted.schema.names, *map(str, fitted.rules)], object)
    return {
        "round": tree // forest.n_outputs,
        "output": tree % forest.n_outputs,
        "node": np.arange(len(tree)) - trees.offsets[tree],
        "depth": np.concatenate([np.zeros(0, int), *(trees.topology(t).depths() for t in range(len(trees)))]),
        "is_leaf": is_leaf,
        "left": trees.left.copy(),
        "feature": np.where(is_leaf, np.array(None), names[trees.feature]),
        "threshold": forest.thresholds(),
        **{
            name: getattr(trees, name).copy()
            for name in ("missing_left", "gain", "rho", "count", "hessian", "value")
        },
    }


def numeric_thresholds(forest: Forest, n_columns: int) -> list[tuple[int, np.ndarray]]:
    """A fitted forest keeps only the edges that it uses, and each numeric feature's last, infinite one."""
    bins = forest.bins
    used = np.flatnonzero(~bins.categorical[:n_columns] & (bins.sizes[:n_columns] > 2))
    return [(column, bins.edges_of(column)[:-1]) for column in used.tolist()]


def to_ensemble(fitted: Fitted) -> Ensemble:
    forest, trees, n_columns = fitted.forest, fitted.forest.trees, fitted.schema.n_columns
    rules = [conditions_of(rule, fitted.schema) for rule in fitted.rules]
    arrays = trees.left, trees.feature, trees.missing_left, trees.value, trees.count, trees.gain
    rows = list(zip(*(array.tolist() for array in (*arrays, forest.thresholds())), strict=True))

    def build(root: int, place: int) -> Node:
        left, feature, missing_left, value, count, gain, threshold = rows[root + place]
        if left == LEAF:
            return Node(value, count)
        if feature >= n_columns:
            conditions = rules[feature - n_columns]
        elif trees.category_set[root + place] != NO_SET:
            codes = tuple(forest.categories_apart(root + place).tolist())
            conditions = (Condition(feature, not missing_left, math.inf, True, codes),)
        else:
            conditions = (Condition(feature, not missing_left, threshold),)
        return Node(value, count, conditions, (build(root, left), build(root, left + 1)), gain)

    roots = [build(root, 0) for root in trees.offsets[:-1].tolist()]
    return Ensemble(
        fitted.schema, fitted.traits, fitted.link, forest.base_margin, roots, fitted.classes, forest.oblivious
    )

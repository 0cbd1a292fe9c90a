"""A fitted forest in the user's terms: importances, a table of nodes, and trees for export."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from screening_plugins.conjunctions._as_trees import rule_thresholds
from screening_plugins.data._bins import bin_column
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.features._category_encoding import CategoryEncoding, levels_apart
from screening_plugins.features._export_input import ExportInput
from screening_plugins.trees._ensemble import Condition, Ensemble, Node
from screening_plugins.trees._tree import LEAF


def importances(fitted: Fitted) -> np.ndarray:
    trees, n_columns = fitted.forest.trees, fitted.schema.n_columns
    splits = np.flatnonzero(trees.left != LEAF)
    left = trees.left_children()[splits]
    # The raw gain would count in full a split that screening shrank to nearly nothing.
    moved = sum(
        trees.hessian[side] * (trees.value[side] - trees.value[splits]) ** 2 for side in (left, left + 1)
    )
    if fitted.link.n_targets > 1:  # each counts alike, whatever its unit
        target = (np.searchsorted(trees.offsets, splits, "right") - 1) % fitted.link.n_outputs
        totals = np.bincount(target, moved)
        moved = moved / np.where(totals > 0, totals, 1)[target]
    gains = np.zeros(len(fitted.forest.bins))
    np.add.at(gains, fitted.originals[trees.feature[splits]], moved)
    sources = [list(column.sources) for column in fitted.columns]
    for columns, gain in zip(sources, gains[n_columns : n_columns + len(sources)], strict=True):
        np.add.at(gains, columns, gain / len(columns))
    return gains[:n_columns] / (gains[:n_columns].sum() or 1)


def node_table(fitted: Fitted) -> dict[str, np.ndarray]:
    forest, trees = fitted.forest, fitted.forest.trees
    tree = np.repeat(np.arange(len(trees)), np.diff(trees.offsets))
    is_leaf = trees.left == LEAF
    names = np.array([*fitted.schema.names, *(one.name(fitted.schema) for one in fitted.columns)], object)
    feature = fitted.originals[trees.feature]
    is_encoding = [False] * fitted.schema.n_columns + [
        isinstance(one, CategoryEncoding) for one in fitted.columns
    ]
    splits_levels = np.array(is_encoding)[feature]
    return {
        "round": tree // forest.n_outputs,
        "output": tree % forest.n_outputs,
        "node": np.arange(len(tree)) - trees.offsets[tree],
        "depth": np.concatenate([np.zeros(0, int), *(trees.topology(t).depths() for t in range(len(trees)))]),
        "is_leaf": is_leaf,
        "left": trees.left.copy(),
        "feature": np.where(is_leaf, np.array(None), names[feature]),
        "threshold": np.where(splits_levels, np.nan, forest.thresholds()),
        **{
            name: getattr(trees, name).copy()
            for name in ("missing_left", "gain", "rho", "count", "hessian", "value")
        },
    }


def export_input(fitted: Fitted) -> ExportInput:
    bins = fitted.forest.bins
    features = np.flatnonzero(np.isin(fitted.originals, fitted.traits.blurred)).tolist()
    edges = [(int(fitted.originals[feature]), bins.edges_of(feature)[:-1]) for feature in features]
    return ExportInput(
        fitted.traits.of_blurred([*edges, *rule_thresholds(fitted.rules)]),
        [one for one in fitted.columns if one.is_encoded],
    )


def to_ensemble(fitted: Fitted, encoded: bool) -> Ensemble:
    forest, trees, n_columns = fitted.forest, fitted.forest.trees, fitted.schema.n_columns
    arrays = trees.left, trees.feature, trees.missing_left, trees.value, trees.count, trees.gain
    rows = list(zip(*(array.tolist() for array in (*arrays, forest.thresholds())), strict=True))

    originals = fitted.originals.tolist()
    inputs = [feature for feature, one in enumerate(fitted.columns, n_columns) if encoded and one.is_encoded]
    input_of = {feature: place for place, feature in enumerate(inputs, n_columns)}

    @cache
    def conditions_of(binned: int, bins_going_left: bytes) -> Sequence[Condition]:
        """Splits that test the same levels share one set, which may hold many thousands."""

        def goes_right(values: np.ndarray) -> np.ndarray:
            return ~np.frombuffer(bins_going_left, bool)[bin_column(forest.bins, binned, values)]

        if (column := originals[binned]) >= n_columns:
            return fitted.columns[column - n_columns].conditions(fitted.schema, goes_right)
        return (
            levels_apart(column, goes_right(np.append(np.arange(len(fitted.schema.categories[column])), -1))),
        )

    def build(root: int, place: int) -> Node:
        conditions: tuple[Condition, ...]
        left, binned, missing_left, value, count, gain, threshold = rows[root + place]
        feature = originals[binned]
        if left == LEAF:
            return Node(value, count)
        if not math.isnan(threshold) and (feature < n_columns or feature in input_of):
            conditions = (Condition(input_of.get(feature, feature), not missing_left, threshold),)
        else:
            conditions = tuple(conditions_of(binned, trees.bins_going_left(root + place).tobytes()))
            # Training rows were encoded out of fold, so a split may part none of the final values.
            if len(conditions) == 1 and conditions[0].codes is not None and not conditions[0].codes:
                return build(root, left + conditions[0].if_missing)
        return Node(value, count, conditions, (build(root, left), build(root, left + 1)), gain)

    roots = [build(root, 0) for root in trees.offsets[:-1].tolist()]
    return Ensemble(
        fitted.schema, fitted.traits, fitted.link, forest.base_margin, roots, fitted.classes, forest.oblivious
    )

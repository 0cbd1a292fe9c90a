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
from screening_plugins.trees._ensemble import Ensemble, HostCondition, Nodes
from screening_plugins.trees._forest import SET_BYTES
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
    forest, trees, schema = fitted.forest, fitted.forest.trees, fitted.schema
    originals, thresholds, n_columns = fitted.originals.tolist(), forest.thresholds(), schema.n_columns
    inputs = [feature for feature, one in enumerate(fitted.columns, n_columns) if encoded and one.is_encoded]
    input_of = {feature: place for place, feature in enumerate(inputs, n_columns)}

    @cache
    def bins_of_levels(binned: int) -> np.ndarray:
        codes = np.arange(len(schema.categories[originals[binned]]))
        return bin_column(forest.bins, binned, np.append(codes, -1))

    def test_of(node: int) -> Sequence[HostCondition]:
        binned, threshold = int(trees.feature[node]), float(thresholds[node])
        feature = originals[binned]
        if not math.isnan(threshold) and (feature < n_columns or feature in input_of):
            return [HostCondition(input_of.get(feature, feature), not trees.missing_left[node], threshold)]
        goes_right = ~trees.bins_going_left(node)
        if feature < n_columns:
            return [levels_apart(feature, goes_right[bins_of_levels(binned)])]
        column = fitted.columns[feature - n_columns]
        return column.conditions(schema, lambda values: goes_right[bin_column(forest.bins, binned, values)])

    # Splits that are alike share one test, whose set of levels may hold many thousands.
    splits, test = np.flatnonzero(trees.left != LEAF), np.full(len(trees.left), LEAF)
    sets = np.unique(
        np.ascontiguousarray(trees.category_sets).view(f"V{SET_BYTES}")[:, 0], return_inverse=True
    )[1]
    parts = trees.feature, trees.split_bin, trees.missing_left, np.append(sets + 1, 0)[trees.category_set]
    keys = np.ravel_multi_index(parts, (len(originals), 256, 2, len(sets) + 1))[splits]
    _, examples, test[splits] = np.unique(keys, return_index=True, return_inverse=True)
    tests = [tuple(test_of(node)) for node in splits[examples].tolist()]
    nodes = Nodes(tests, trees.offsets, test, trees.value, trees.count, trees.gain)
    return Ensemble(
        schema, fitted.traits, fitted.link, forest.base_margin, nodes, fitted.classes, forest.oblivious
    )

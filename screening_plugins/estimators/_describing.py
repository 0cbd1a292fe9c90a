"""A fitted forest in the user's terms: importances, a table of nodes, and trees for export."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from screening_plugins.conjunctions._as_trees import conditions_of, rule_thresholds
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.losses import SeveralTargets
from screening_plugins.tables._bins import bin_column
from screening_plugins.trees._encoding import Encoding
from screening_plugins.trees._ensemble import Condition, Ensemble, Node, SharedCodes
from screening_plugins.trees._forest import Forest
from screening_plugins.trees._tree import LEAF


def importances(fitted: Fitted) -> np.ndarray:
    trees, n_columns = fitted.forest.trees, fitted.schema.n_columns
    splits = np.flatnonzero(trees.left != LEAF)
    left = trees.left_children()[splits]
    # The raw gain would count in full a split that screening shrank to nearly nothing.
    moved = sum(
        trees.hessian[side] * (trees.value[side] - trees.value[splits]) ** 2 for side in (left, left + 1)
    )
    if isinstance(fitted.link, SeveralTargets):  # each counts alike, whatever its unit
        target = (np.searchsorted(trees.offsets, splits, "right") - 1) % fitted.link.n_outputs
        totals = np.bincount(target, moved)
        moved = moved / np.where(totals > 0, totals, 1)[target]
    gains = np.zeros(len(fitted.forest.bins))
    np.add.at(gains, fitted.originals[trees.feature[splits]], moved)
    sources = [[condition.column for condition in rule.conditions] for rule in fitted.rules]
    sources += [[scores.column] for scores in fitted.level_scores]
    for columns, gain in zip(sources, gains[n_columns : n_columns + len(sources)], strict=True):
        np.add.at(gains, columns, gain / len(columns))
    return gains[:n_columns] / (gains[:n_columns].sum() or 1)


def node_table(fitted: Fitted) -> dict[str, np.ndarray]:
    forest, trees = fitted.forest, fitted.forest.trees
    tree = np.repeat(np.arange(len(trees)), np.diff(trees.offsets))
    is_leaf = trees.left == LEAF
    scored = [scores.name(fitted.schema) for scores in fitted.level_scores]
    names = np.array([*fitted.schema.names, *map(str, fitted.rules), *scored], object)
    feature = fitted.originals[trees.feature]
    splits_levels = feature >= len(names) - len(scored)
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


def numeric_thresholds(forest: Forest, n_columns: int) -> list[tuple[int, np.ndarray]]:
    """A fitted forest keeps only the edges that it uses, and each numeric feature's last, infinite one."""
    bins = forest.bins
    used = np.flatnonzero(~bins.categorical[:n_columns] & (bins.sizes[:n_columns] > 2))
    return [(column, bins.edges_of(column)[:-1]) for column in used.tolist()]


def encoding(fitted: Fitted) -> Encoding:
    bins = fitted.forest.bins
    features = np.flatnonzero(np.isin(fitted.originals, fitted.traits.blurred)).tolist()
    edges = [(int(fitted.originals[feature]), bins.edges_of(feature)[:-1]) for feature in features]
    return Encoding(fitted.traits.of_blurred([*edges, *rule_thresholds(fitted.rules)]), fitted.level_scores)


def to_ensemble(fitted: Fitted, scores_as_columns: bool) -> Ensemble:
    forest, trees, n_columns = fitted.forest, fitted.forest.trees, fitted.schema.n_columns
    rules = [conditions_of(rule, fitted.schema) for rule in fitted.rules]
    arrays = trees.left, trees.feature, trees.missing_left, trees.value, trees.count, trees.gain
    rows = list(zip(*(array.tolist() for array in (*arrays, forest.thresholds())), strict=True))

    first_scored, originals = n_columns + len(rules), fitted.originals.tolist()

    @cache
    def levels_apart(feature: int, bins_going_left: bytes) -> Condition:
        """Splits that test the same levels share one set, which may hold many thousands."""
        if (column := originals[feature]) < n_columns:
            values = np.append(np.arange(len(fitted.schema.categories[column])), -1)
        else:
            column, scores, default = fitted.level_scores[feature - first_scored]
            values = np.append(scores, default)
        goes_left = np.frombuffer(bins_going_left, bool)[bin_column(forest.bins, feature, values)]
        codes = SharedCodes("i", np.flatnonzero(goes_left != goes_left[-1]).astype(np.intc).tobytes())
        return Condition(column, not goes_left[-1], math.inf, True, codes)

    def build(root: int, place: int) -> Node:
        left, binned, missing_left, value, count, gain, threshold = rows[root + place]
        feature = originals[binned]
        if left == LEAF:
            return Node(value, count)
        if n_columns <= feature < first_scored:
            conditions = rules[feature - n_columns]
        elif feature >= first_scored and scores_as_columns:
            conditions = (Condition(feature - len(rules), not missing_left, threshold),)
        elif feature >= first_scored or fitted.schema.is_categorical(feature):
            conditions = (levels_apart(binned, trees.bins_going_left(root + place).tobytes()),)
            # Training rows had scores out of fold, so a split may part none of the final ones.
            if not conditions[0].codes:
                return build(root, left + conditions[0].if_missing)
        else:
            conditions = (Condition(feature, not missing_left, threshold),)
        return Node(value, count, conditions, (build(root, left), build(root, left + 1)), gain)

    roots = [build(root, 0) for root in trees.offsets[:-1].tolist()]
    return Ensemble(
        fitted.schema, fitted.traits, fitted.link, forest.base_margin, roots, fitted.classes, forest.oblivious
    )

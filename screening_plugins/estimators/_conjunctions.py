"""The rules that an estimator's trees may split on, beside the columns."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from screening_plugins.boosting._quick_trees import QuickTrees, sampled
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._columns import fit_rules, rule_objective
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import draw_folds
from screening_plugins.features._candidates import count_values
from screening_plugins.losses import Loss
from screening_plugins.selection._paired import paired_gain
from screening_plugins.selection._racing import part_of_time

DISCRETE_SHARE = 0.75
TRIAL_ROWS, TRIAL_RULES, TRIAL_BUDGET = 5000, 5, 3e7


def fit_conjunctions(
    template: Any, X: Any, train: Dataset, loss: Loss, n_jobs: int | None, deadline: float
) -> ConjunctionFeatures:
    """Fit a copy of `template` to the task of `train`. `validate_with` needs `X`, the table as given."""
    if not isinstance(template, ConjunctionFeatures):
        raise TypeError(f"conjunctions must be ConjunctionFeatures(...) or None, not {template!r}.")
    if not template.passthrough:
        raise ValueError(
            "conjunctions needs passthrough=True, as the trees also split on X's own columns. To train on "
            "the rules alone, put the transformer before the estimator in a pipeline."
        )
    if train.table.device is not None:
        raise ValueError(
            "X is in GPU memory, but conjunctions are searched on the CPU. Pass X from the host; with "
            "device='cuda' the trees are still grown on the GPU."
        )
    schema, features = train.table.schema, clone(template)
    if features.objective == "auto":
        features.objective = rule_objective(loss)
    if features.categorical_features is None and schema.categories:
        features.categorical_features = sorted(schema.categories)
    if features.n_jobs is None:
        features.n_jobs = n_jobs
    fit_rules(features, X, train, part_of_time(deadline, 1 / 3))
    if features._fitted.schema != schema:
        raise ValueError(
            "Give categorical_features to the estimator, which passes it on to its conjunctions."
        )
    return features


def is_mostly_discrete(table: Table, shares: np.ndarray) -> bool:
    """Whether trees gain mostly from categories and flags, so that y may hang on exact combinations."""
    used = np.flatnonzero(shares).tolist()
    is_discrete = [table.schema.is_categorical(j) or count_values(table.column(j)) <= 2 for j in used]
    return bool(shares[used] @ is_discrete > DISCRETE_SHARE)


def may_need_conjunctions(data: Dataset, trees: QuickTrees, shares: np.ndarray) -> bool:
    """The full search takes many fits' time. On amounts it pays only if a few rules do as well as trees."""
    data, loss = sampled(data, TRIAL_ROWS, trees.seed), trees.loss
    if is_mostly_discrete(data.table, shares):
        return True
    folds = draw_folds(
        data.units, data.y, data.weights, classes=loss.n_classes > 0, seed=trees.seed, enough=0
    )
    if not folds or loss.n_outputs > TRIAL_RULES:
        return False
    train, held_out = folds[0].train, folds[0].held_out
    rules = ConjunctionFeatures(
        TRIAL_RULES,
        validate_with=False,
        objective=rule_objective(loss),
        budget=TRIAL_BUDGET,
        n_jobs=trees.n_jobs,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit_rules(rules, data.take(train).own_table(), data.take(train))
    if not (columns := rules._added_columns(data.table)):
        return False
    alone = data._replace(table=Table(Schema(len(columns)), len(data.y), stored=columns))
    by_rules, by_trees = (
        trees.losses(one, train, held_out, n_rounds=60, max_depth=4) for one in (alone, data)
    )
    scored = data.take(held_out)
    return paired_gain(by_trees - by_rules, scored.weights, scored.units.codes).exceeds(0)

"""The rules that an estimator's trees may split on, beside the columns."""

from __future__ import annotations

from collections import defaultdict, deque
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone

from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._features import AMOUNT_LOSSES
from screening_plugins.conjunctions._rule import Rule
from screening_plugins.engines._protocol import Dataset
from screening_plugins.estimators._constraints import Constraints
from screening_plugins.estimators._objectives import CustomLoss, link_of
from screening_plugins.losses import Loss
from screening_plugins.tables import Table
from screening_plugins.tables._folds import Fold
from screening_plugins.tables._units import Units


def fit_conjunctions(
    template: Any, X: Any, train: Dataset, loss: Loss, n_jobs: int | None, units: Units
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
    is_classification = link_of(loss).name in ("logistic", "softmax")
    if features.objective == "auto":
        # A loss with no curvature, such as a quantile's, gives a rule no Newton score.
        for_amounts: Any = loss.name if loss.name in AMOUNT_LOSSES else "squared_error"
        for_amounts = loss.function if isinstance(loss, CustomLoss) else for_amounts
        features.objective = "log_loss" if is_classification else for_amounts
    if features.categorical_features is None and schema.categories:
        features.categorical_features = sorted(schema.categories)
    if features.n_jobs is None:
        features.n_jobs = n_jobs
    features.fit(X, **_targets(features, train), groups=units.groups, time=units.periods)
    if features._fitted.schema != schema:
        raise ValueError(
            "Give categorical_features to the estimator, which passes it on to its conjunctions."
        )
    return features


def rules_of_fold(
    features: ConjunctionFeatures, train: Dataset, fold: Fold, constraints: Constraints
) -> list[Rule | None]:
    """What a fold's pilots get in the place of each rule: one selected without the fold's held-out rows.

    The fitted rules fit those rows too well, so that a pilot would look better than it is, and stop at the
    wrong round. A place keeps its constraints, so it may stay empty. `train` has no rule columns.
    """
    rows, objective = train.take(fold.train), features._settled_objective()
    selector = copy(features).set_params(
        validate_with=False, max_rules=len(features.rules_), objective=objective
    )
    by_constraints: defaultdict[Constraints, deque[Rule]] = defaultdict(deque)
    for rule in selector.fit(rows.own_table(), **_targets(selector, rows)).rules_:
        by_constraints[constraints.with_rules([rule], train.table.n_columns)].append(rule)
    queues = (
        by_constraints[constraints.with_rules([rule], train.table.n_columns)] for rule in features.rules_
    )
    return [queue.popleft() if queue else None for queue in queues]


def _targets(features: ConjunctionFeatures, rows: Dataset) -> dict[str, Any]:
    y, margins = rows.y, None if rows.offsets is None else rows.offsets.T
    if features.objective == "log_loss":
        y = y.astype(np.intp)
    elif margins is not None and features.objective in AMOUNT_LOSSES:
        margins = margins.mean(axis=1)  # of several quantiles
    return {"y": y, "sample_weight": rows.weights, "base_margin": margins}


def with_rule_columns(table: Table, features: ConjunctionFeatures | None) -> Table:
    return (
        table
        if features is None
        else table.with_columns(features._rule_names(), features._rule_columns(table))
    )

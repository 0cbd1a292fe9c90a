"""The rules that an estimator's trees may split on, beside the columns."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone

from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._features import AMOUNT_LOSSES
from screening_plugins.conjunctions._limits import SAMPLED_ROWS
from screening_plugins.engines._protocol import Dataset
from screening_plugins.estimators._objectives import CustomLoss, link_of
from screening_plugins.losses import Loss
from screening_plugins.tables import Table
from screening_plugins.tables._folds import Fold
from screening_plugins.tables._units import Units

_SAME_RULE = 0.9  # the correlation between two rules' columns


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


def rules_of_fold(features: ConjunctionFeatures, train: Dataset, fold: Fold) -> list[bool]:
    """Which rules a fold's pilots may use: those that are also found without its held-out rows.

    The others fit those rows too well, so that a pilot would look better than it is, and stop at the wrong
    round. `train` has no rule columns. Without a refit, the held-out rows are too few to have shaped a rule.
    """
    n_rules, rows = len(features.rules_), train.take(fold.train)
    if not fold.needs_refit:
        return [True] * n_rules
    table, objective = rows.own_table(), features._settled_objective()
    selector = copy(features).set_params(validate_with=False, max_rules=n_rules, objective=objective)
    selector.fit(table, **_targets(selector, rows))
    sample = table.take(slice(None, None, -(-table.n_rows // SAMPLED_ROWS)))
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.atleast_2d(
            np.corrcoef(features._rule_columns(sample) + selector._rule_columns(sample))
        )
    return list((np.abs(correlations[:n_rules, n_rules:]) >= _SAME_RULE).any(axis=1))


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

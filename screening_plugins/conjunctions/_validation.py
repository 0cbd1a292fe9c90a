"""Decides whether an estimator gains from the rule columns, on rows that their selection never saw."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import mean_squared_error, zero_one_loss
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, indexable

from screening_plugins.losses._loss import MIN_SHARE


@dataclass(frozen=True)
class Validation:
    """What `validate_with` decided. `str(validation)` says it in a sentence.

    Attributes
    ----------
    kept : bool
        Whether the rule columns were kept.
    metric : str
    loss_without, loss_with : float
        The estimator's mean loss over the held-out folds, without the columns and with them.
    """

    kept: bool
    metric: str
    loss_without: float
    loss_with: float

    def __str__(self) -> str:
        return (
            f"{'Kept' if self.kept else 'Dropped'} the rule columns: the held-out {self.metric} is "
            f"{self.loss_with:.4g} with them and {self.loss_without:.4g} without."
        )


def validate(features: Any, X: Any, y: Any, weights: np.ndarray | None, base_margin: Any) -> Validation:
    """Cross-validate `features.validate_with`, selecting the rules afresh within each fold."""
    estimator = features.validate_with
    X, y, base_margin = indexable(X, np.asarray(y).ravel(), base_margin)
    counted = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    objective = features._settled_objective()
    selector = copy(features).set_params(validate_with=None, passthrough=True, objective=objective)
    if is_classifier(estimator):
        metric = "log loss" if hasattr(estimator, "predict_proba") else "error rate"
    else:
        metric = "squared error"

    losses = []
    for train, test in _folds(features.cv, is_classifier(estimator), y, counted):
        X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, test)
        weighing = {} if weights is None else {"sample_weight": weights[train]}
        margins = None if base_margin is None else _safe_indexing(base_margin, train)
        selector.fit(X_train, y[train], base_margin=margins, **weighing)
        plain = clone(estimator).fit(X_train, y[train], **weighing)
        scored = [(plain, X_test)] * 2
        if selector.rules_:
            helped = clone(estimator).fit(selector.transform(X_train), y[train], **weighing)
            scored[1] = helped, selector.transform(X_test)
        test_weights = None if weights is None else weights[test]
        losses.append([_loss(metric, model, rows, y[test], test_weights) for model, rows in scored])
    without, with_rules = np.mean(losses, axis=0).tolist()
    return Validation(with_rules < (1 - features.min_gain) * without, metric, without, with_rules)


def _folds(cv: Any, stratify: bool, y: np.ndarray, counted: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Row indices, without the rows of weight zero."""
    if cv is None or isinstance(cv, int | np.integer):
        # Shuffled, because tables are often sorted.
        splitter = (StratifiedKFold if stratify else KFold)(cv or 5, shuffle=True, random_state=0)
        return [(counted[train], counted[test]) for train, test in splitter.split(counted, y[counted])]
    return [tuple(np.intersect1d(rows, counted) for rows in fold) for fold in check_cv(cv).split(y, y)]


def _loss(metric: str, model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> float:
    if metric != "log loss":
        measure = mean_squared_error if metric == "squared error" else zero_one_loss
        return measure(y, np.ravel(model.predict(X)), sample_weight=weights)
    # Matched by value, since hosts order and type their classes in their own ways. A class too rare to
    # reach the training fold gets probability zero, which costs both models the same.
    is_true_class = y.astype(object)[:, None] == np.asarray(model.classes_, object)
    chances = (np.asarray(model.predict_proba(X), np.float64) * is_true_class).sum(axis=1)
    return float(np.average(-np.log(np.maximum(chances, MIN_SHARE)), weights=weights))

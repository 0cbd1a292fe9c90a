"""The models that rule columns must help. Each gives its loss on held-out rows, with the first few rules."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, indexable

from screening_plugins.boosting._boosting import boost
from screening_plugins.boosting._devices import choose_engine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.conjunctions._fitting._rows import Given, Rows
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Loss
from screening_plugins.losses._custom import CustomLoss
from screening_plugins.losses._loss import MIN_SHARE

if TYPE_CHECKING:
    from screening_plugins.conjunctions._features import ConjunctionFeatures

_COUNTS = (1, 4, 16)  # the numbers of rules that trees are tried with, beside none and all
_MAX_ROUNDS, _PATIENCE = 400, 20
_MAX_SPARSE_COLUMNS = 500
_METRICS = {"logistic": "log loss", "softmax": "log loss", "squared_error": "squared error"}


class Trial(NamedTuple):
    """A fit on the first `n_rules` rules: beside the table's own columns, or `alone`."""

    n_rules: int
    alone: bool = False

    def given(self, n_found: int) -> Trial:
        return Trial(min(self.n_rules, n_found), self.alone and n_found > 0)


class TreeJudge:
    """Boosted oblivious trees, like CatBoost's but quicker."""

    def __init__(self, rows: Rows, loss: Loss, n_jobs: int | None) -> None:
        self.metric = _METRICS.get(loss.name, f"{loss.name} loss")
        self._rows, self._engine = rows, choose_engine("cpu", n_jobs)
        self._weights = rows.weights / rows.weights.mean()
        if isinstance(loss, CustomLoss):
            loss = CustomLoss(
                function=loss.function,
                link=replace(loss.link, n_outputs=loss.n_outputs),
                n_outputs=loss.n_outputs,
            )
        self._loss = replace(loss, bounded=loss.name == "pseudo_huber").scaled_to(rows.y, self._weights)
        unit = loss.hessian_unit(rows.y)
        self._settings = TreeSettings(
            learning_rate=0.15,
            oblivious=True,
            max_bins=127,
            l2=3 * unit,
            min_hessian=1e-3 * unit,
            category_smoothing=10 * unit,
            category_penalty=1.5,
        )

    def trials(self, max_rules: int) -> list[Trial]:
        """A few rules alone may beat trees on all the columns, which shows a gain sooner than both do."""
        counts = [*(count for count in _COUNTS if count < max_rules), max_rules]
        return [*map(Trial, counts), *(Trial(count, alone=True) for count in counts[:2])]

    def losses(
        self, rules: ConjunctionFeatures, trial: Trial, train: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        rows, loss = self._rows, self._loss
        columns = rules._rule_columns(rows.table)[: trial.n_rules]
        table = (
            Table(Schema(len(columns)), rows.table.n_rows, stored=columns)
            if trial.alone
            else _commonest_columns(rows.table, rules).with_columns(
                rules._rule_names()[: trial.n_rules], columns
            )
        )
        data = Dataset(table, np.ascontiguousarray(rows.y), self._weights, rows.offsets)
        held_out = data.take(test)
        stopping: dict[str, Any] = {
            "evaluations": [held_out],
            "early_stopping_rounds": _PATIENCE,
            "progress": False,
        }
        fit = boost(self._engine, data.take(train), loss, self._settings, _MAX_ROUNDS, **stopping)
        margins = self._engine.predict(fit.forest, held_out.own_table())
        return loss.deviances(held_out.with_offsets(margins), held_out.y)


def _commonest_columns(table: Table, rules: ConjunctionFeatures) -> Table:
    """Trees need a byte for every cell, so of a wide sparse table they get these, and the rules' columns."""
    if table.sparse is None or table.n_columns <= _MAX_SPARSE_COLUMNS:
        return table
    commonest = np.argsort(-np.diff(table.csc.indptr), kind="stable")[:_MAX_SPARSE_COLUMNS]
    # The passes also hold the rules that only repeat a column.
    models = [rules._fitted.model, *(search.model for search in rules._fitted.passes)]
    used = [condition.column for model in models for term in model.terms for condition in term]
    columns = np.union1d(commonest, np.array(used, np.intp))
    return Table(Schema(len(columns)), table.n_rows, sparse=table.csc[:, columns])


class EstimatorJudge:
    """The user's estimator, which is given X and y as they came."""

    def __init__(self, estimator: Any, given: Given) -> None:
        self._estimator, self._weights = estimator, given.weights
        self._X, self._y = indexable(given.X, np.asarray(given.y).ravel())
        self._counted = np.arange(len(self._y))[given.counted]
        self.metric = "squared error"
        if is_classifier(estimator):
            self.metric = "log loss" if hasattr(estimator, "predict_proba") else "error rate"

    def trials(self, max_rules: int) -> list[Trial]:
        return [Trial(max_rules)]

    def losses(
        self, rules: ConjunctionFeatures, trial: Trial, train: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        train, test = self._counted[train], self._counted[test]
        X_train, X_test = (_safe_indexing(self._X, rows) for rows in (train, test))
        if trial.n_rules:
            X_train, X_test = rules.transform(X_train), rules.transform(X_test)
        weighing = {} if self._weights is None else {"sample_weight": self._weights[train]}
        model, y = clone(self._estimator).fit(X_train, self._y[train], **weighing), self._y[test]
        if self.metric != "log loss":
            predicted = np.ravel(model.predict(X_test))
            return (
                1.0 * (predicted != y) if self.metric == "error rate" else (predicted - y.astype(float)) ** 2
            )
        # Matched by value, since hosts order and type their classes in their own ways. A class too rare to
        # reach the training fold gets probability zero, which costs both models the same.
        is_true_class = y.astype(object)[:, None] == np.asarray(model.classes_, object)
        chances = (np.asarray(model.predict_proba(X_test), np.float64) * is_true_class).sum(axis=1)
        return -np.log(np.maximum(chances, MIN_SHARE))

"""The models that rule columns must help. Each gives its loss on held-out rows, with the first few rules."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, indexable

from screening_plugins.boosting._boosting import make_job
from screening_plugins.boosting._defaults import MOST_RATE, Size, default_settings
from screening_plugins.boosting._devices import choose_engine
from screening_plugins.boosting._pilots import run_pilots
from screening_plugins.conjunctions._fitting._rows import Given
from screening_plugins.conjunctions._rule import Rule, rule_column
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import Fold
from screening_plugins.losses import Loss
from screening_plugins.losses._loss import MIN_SHARE
from screening_plugins.selection._defaults import TRAINER
from screening_plugins.selection._racing import part_of_time

COUNTS = (1, 4, 16)  # the numbers of rules that trees are tried with, beside none and all
_MAX_ROUNDS, _L2 = 400, 3.0  # as CatBoost's defaults: about its rounds times its rate, and its ridge
# Random draws would differ with the number of columns, and so blur the comparison.
_LIKE_CATBOOST = {"colsample_bynode": 1.0, "n_thresholds": 0, "min_samples_leaf": 1}


class Selector(Protocol):
    """A transformer that was fitted on a fold's training rows."""

    rules_: list[Rule]

    def transform(self, X: Any) -> Any: ...


class Offer(NamedTuple):
    """The first `n_rules` rules: beside the table's own columns, or `alone`."""

    n_rules: int
    alone: bool = False

    def given(self, n_found: int) -> Offer:
        return Offer(min(self.n_rules, n_found), self.alone and n_found > 0)


class TreeJudge:
    """A pilot of oblivious trees, like CatBoost's but quicker."""

    def __init__(self, data: Dataset, loss: Loss, n_jobs: int | None, deadline: float) -> None:
        self.metric = "log loss" if loss.is_log_loss else loss.name.replace("_", " ")
        self._data, self._engine, self._deadline = data, choose_engine("cpu", n_jobs), deadline
        self._loss = loss.for_trees().scaled_to(data.y, data.weights)
        size = Size(len(data.y), data.table.n_columns, loss.n_classes, loss.hessian_unit(data.y))
        shape = {
            **TRAINER.shapes["oblivious"].settings,
            "learning_rate": MOST_RATE,
            "l2": _L2 * size.hessian_unit,
        }
        self._settings = default_settings(shape | _LIKE_CATBOOST, size, stops_itself=True)

    def offers(self, max_rules: int) -> list[Offer]:
        """A few rules alone may beat trees on all the columns, which shows a gain sooner than both do."""
        counts = [*(count for count in COUNTS if count < max_rules), max_rules]
        return [*map(Offer, counts), *(Offer(count, alone=True) for count in counts[:2])]

    def losses(self, selector: Selector, offer: Offer, fold: Fold) -> np.ndarray:
        table, engine, settings = self._data.table, self._engine, self._settings
        rules = selector.rules_[: offer.n_rules]
        columns = [rule_column(rule.conditions, table).view(np.uint8) for rule in rules]
        if offer.alone:
            table = Table(Schema(len(columns)), table.n_rows, stored=columns)
        else:
            table = table.with_columns(list(map(str, rules)), columns)
        train, held_out = map(self._data._replace(table=table).take, (fold.train, fold.held_out))
        bins = engine.find_bins(table, settings.max_bins)
        job = make_job(engine, train, bins, self._loss, settings, None, [held_out])
        _, margins = run_pilots(engine, [job], [fold], _MAX_ROUNDS, part_of_time(self._deadline, 1 / 3))
        return self._loss.deviances(margins, held_out.y)


class EstimatorJudge:
    """The user's estimator, which is given X and y as they came."""

    def __init__(self, estimator: Any, given: Given) -> None:
        self._estimator, self._weights = estimator, given.weights
        self._X, self._y = indexable(given.X, np.asarray(given.y).ravel())
        self._counted = given.counted_rows
        self.metric = "squared error"
        if is_classifier(estimator):
            self.metric = "log loss" if hasattr(estimator, "predict_proba") else "error rate"

    def offers(self, max_rules: int) -> list[Offer]:
        return [Offer(max_rules)]

    def losses(self, selector: Selector, offer: Offer, fold: Fold) -> np.ndarray:
        train, test = self._counted[fold.train], self._counted[fold.held_out]
        X_train, X_test = (_safe_indexing(self._X, rows) for rows in (train, test))
        if offer.n_rules:
            X_train, X_test = selector.transform(X_train), selector.transform(X_test)
        weighing = {} if self._weights is None else {"sample_weight": self._weights[train]}
        model, y = clone(self._estimator).fit(X_train, self._y[train], **weighing), self._y[test]
        if self.metric == "error rate":
            return 1.0 * (np.ravel(model.predict(X_test)) != y)
        if self.metric == "squared error":
            return (np.ravel(model.predict(X_test)) - y.astype(float)) ** 2
        # Matched by value, since hosts order and type their classes in their own ways. A class too rare to
        # reach the training fold gets probability zero, which costs both models the same.
        is_true_class = y.astype(object)[:, None] == np.asarray(model.classes_, object)
        chances = (np.asarray(model.predict_proba(X_test), np.float64) * is_true_class).sum(axis=1)
        return -np.log(np.maximum(chances, MIN_SHARE))

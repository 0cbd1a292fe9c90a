"""Arithmetic, calendar and conjunction columns for any other model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from screening_plugins._files import PathLike, checked_value, write_document
from screening_plugins.boosting._deriving import KINDS, ExpressionLearner, Selection
from screening_plugins.boosting._guard import HeldOutGain, guarded
from screening_plugins.boosting._quick_trees import extended
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._columns import fit_rules, rule_objective
from screening_plugins.conjunctions._features import AMOUNT_LOSSES
from screening_plugins.conjunctions._fitting._dependence import in_memory
from screening_plugins.conjunctions._fitting._rows import Given
from screening_plugins.conjunctions._sql import term_sql
from screening_plugins.conjunctions._transformer import ColumnAdder
from screening_plugins.data import Schema, Table, record_features
from screening_plugins.data._dataset import Dataset
from screening_plugins.estimators._conjunctions import (
    fit_conjunctions,
    is_mostly_discrete,
    may_need_conjunctions,
)
from screening_plugins.features._expression import Expression
from screening_plugins.features._pair_search import Search
from screening_plugins.features._sql import SqlWriter
from screening_plugins.losses import Loss

ALL_KINDS = (*KINDS, "conjunctions")


class DerivedFeatures(ColumnAdder, BaseEstimator):
    """Adds the columns that trees cannot find, such as `debt / income`, `hour(paid_at)` or `a and b and c`.

    Only those that help boosted trees on rows that their selection never saw are kept.

    Parameters
    ----------
    max_features : int, default=18
        The most arithmetic, linear and calendar columns. Up to 50 conjunctions may follow them.
    kinds : collection of str, default=("arithmetic", "linear", "calendar", "conjunctions")
        The kinds of column to search.
    passthrough : bool, default=True
        Whether X's own columns come first, untouched.
    objective : str, default="auto"
        "log_loss", "squared_error", "poisson", "gamma", "tweedie" or "pseudo_huber". Under "auto", y is
        classes if it is text, two whole numbers, or up to 30 integers that are not spread as counts are.
    categorical_features : sequence of names or indices, optional
        Numeric columns to treat as categories, which take no part in arithmetic.
    n_jobs : int, optional
        Threads; None means every core. The columns do not depend on it.
    random_state : int, default=0
        Seeds the folds and samples.

    Attributes
    ----------
    expressions_ : list of str
        The text of each new column, in order.
    searches_ : list of Search
        For each search: its `n_rows`, `n_operands`, `n_candidates` (all were scored), `best_score`, and the
        `critical_value` that a winner had to exceed.
    validation_ : HeldOutGain
        The trees' held-out `loss_without` and `loss_with` the columns before the conjunctions, and the
        `standard_error` of the difference.
    conjunctions_ : ConjunctionFeatures or None
        Fitted on X's columns followed by the other new ones. It holds the certificates. None if a
        first look showed that trees need no conjunctions.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    """

    _prefix = "derived_"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "max_features": [Interval(Integral, 0, None, closed="left")],
        "kinds": [list, tuple, set],
        "passthrough": ["boolean"],
        "objective": [StrOptions({"auto", "log_loss", *AMOUNT_LOSSES})],
        "categorical_features": [Iterable, None],
        "n_jobs": [Integral, None],
        "random_state": [Interval(Integral, 0, 2**32, closed="left")],
    }

    def __init__(
        self,
        max_features: int = 18,
        *,
        kinds: Any = ALL_KINDS,
        passthrough: bool = True,
        objective: str = "auto",
        categorical_features: Any = None,
        n_jobs: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.max_features, self.kinds, self.passthrough = max_features, kinds, passthrough
        self.objective, self.categorical_features = objective, categorical_features
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Select the columns.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array
            Of a long table, a sample is used.
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
        base_margin : array of shape (n_rows,) or (n_rows, n_classes), optional
            Offsets, or another model's raw margins. The columns are then selected for what those miss.
        groups, time : array of shape (n_rows,), optional
            Each row's customer, site or the like, and its time. The columns are judged on whole groups that
            they were not selected on, or on the latest rows.

        Returns
        -------
        self
        """
        self._check_parameters()
        data, loss = self._read(Given(X, y, sample_weight, base_margin, groups, time))
        learner = self._learner(loss)
        selection, validation = guarded(learner, data)
        wide, conjunctions = extended(data, selection.expressions), None
        shares = learner.trees.shares(wide)
        if "conjunctions" in self.kinds and may_need_conjunctions(wide, learner.trees, shares):
            conjunctions = ConjunctionFeatures(objective=rule_objective(loss), n_jobs=self.n_jobs)
            fit_rules(conjunctions, wide.table, data)
        own = data.table.schema
        return self._adopt(own, selection, conjunctions, validation, shares[own.n_columns :].tolist())

    def _check_parameters(self) -> None:
        self._validate_params()
        if not set(self.kinds) <= set(ALL_KINDS):
            raise ValueError(f"kinds must be some of {ALL_KINDS}, not {self.kinds!r}.")

    def _learner(self, loss: Loss) -> ExpressionLearner:
        return ExpressionLearner(
            loss, self.max_features, self.kinds, n_jobs=self.n_jobs, seed=self.random_state
        )

    def _conjunctions_for_trainer(
        self, train: Dataset, loss: Loss, deadline: float
    ) -> ConjunctionFeatures | None:
        """Of the user's own columns: its trees can combine the derived ones."""
        if "conjunctions" not in self.kinds or train.y.ndim > 1 or train.table.device is not None:
            return None
        if not is_mostly_discrete(
            train.table, self._learner(loss).trees.shares(train.without_zero_weights())
        ):
            return None
        found = fit_conjunctions(ConjunctionFeatures(), train.table, train, loss, self.n_jobs, deadline)
        return found if found.rules_ else None

    def _read(self, given: Given) -> tuple[Dataset, Loss]:
        reader = ConjunctionFeatures(objective=self.objective, categorical_features=self.categorical_features)
        read = reader._read(given)
        _, rows, units = in_memory(read.given, read.problem)
        data, loss = rows.dataset(units), read.objective.loss
        return data, loss.for_trees().scaled_to(data.y, data.weights)

    def _adopt(
        self,
        schema: Schema,
        selection: Selection,
        conjunctions: ConjunctionFeatures | None,
        validation: HeldOutGain = HeldOutGain(),  # noqa: B008 (a tuple)
        shares: Sequence[float] = (),
    ) -> Self:
        self._fitted_schema, self._selection, self.searches_ = schema, selection, selection.searches
        self.validation_, self.conjunctions_, self._shares = validation, conjunctions, shares
        record_features(self, schema)
        rules = [] if conjunctions is None else conjunctions.rules_
        self.expressions_ = [one.name(schema) for one in selection.expressions] + [
            " and ".join(
                str(replace(one, _is_derived=one.column >= schema.n_columns)) for one in rule.conditions
            )
            for rule in rules
        ]
        return self

    @property
    def _schema(self) -> Schema:
        return self._fitted_schema

    @property
    def _n_added(self) -> int:
        return len(self.expressions_)

    def _added_columns(self, table: Table) -> list[np.ndarray]:
        columns = [one.values(table) for one in self._selection.expressions]
        if self.conjunctions_ is None or not self.conjunctions_.rules_:
            return columns
        wide = table.with_columns(self.expressions_[: len(columns)], columns)
        return columns + self.conjunctions_._added_columns(wide)

    def summary(self) -> str:
        """What was kept, what it gained on held-out rows, and what was searched."""
        check_is_fitted(self)
        shares = [f"{share:.1%}" for share in self._shares] + [""] * self._n_added
        rows = [
            ("column", "of gain", "expression"),
            *zip(self._added_names(), shares, self.expressions_, strict=False),
        ]
        lines = (
            [f"{name:<11}{share:>8}  {text}" for name, share, text in rows]
            if self._n_added
            else ["No column was kept."]
        )
        without, with_them, error = self.validation_
        if not math.isnan(without):
            lines.append(
                f"The held-out loss of boosted trees is {with_them:.4g} with the columns before any "
                f"conjunction, and {without:.4g} without (standard error {error:.2g})."
            )
        lines += [
            f"Search {number} scored all {one.n_candidates:,} candidates from {one.n_operands} operands on "
            f"{one.n_rows:,} rows. The best scored {one.best_score:.0f}, and noise reaches "
            f"{one.critical_value:.0f}."
            for number, one in enumerate(self.searches_, 1)
        ]
        return "\n".join(lines + ([] if self.conjunctions_ is None else self.conjunctions_._remarks()))

    def to_sql(self, *, dialect: str = "duckdb") -> dict[str, str]:
        """The new columns as SQL expressions over the training table's columns.

        Parameters
        ----------
        dialect : {"duckdb", "sqlite", "postgres", "mysql", "mariadb"}, default="duckdb"

        Returns
        -------
        dict
            Each expression, under its column's name.
        """
        check_is_fitted(self)
        writer = SqlWriter(self._schema, dialect)
        texts = [one.sql(writer) for one in self._selection.expressions]
        writer = SqlWriter(self._schema, dialect, tuple(texts))
        for rule in [] if self.conjunctions_ is None else self.conjunctions_.rules_:
            texts.append(f"CASE WHEN {term_sql(rule.conditions, writer)} THEN 1 ELSE 0 END")
        return dict(zip(self._added_names(), texts, strict=True))

    def save(self, path: PathLike) -> None:
        """Write the fitted object as JSON, for `screening_plugins.load`.

        Parameters
        ----------
        path : str or path-like
        """
        check_is_fitted(self)
        write_document(path, "DerivedFeatures", self._to_json())

    def _to_json(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False) | {"kinds": sorted(self.kinds)}
        if self.categorical_features is not None and not isinstance(self.categorical_features, str):
            parameters["categorical_features"] = list(self.categorical_features)
        return {
            "parameters": parameters,
            "schema": self._schema.to_json(),
            "expressions": [one.to_json() for one in self._selection.expressions],
            "shares": self._shares,
            "searches": self.searches_,
            "validation": self.validation_,
            "conjunctions": self.conjunctions_ and self.conjunctions_._to_json(),
        }

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        features = cls(**checked_value(content["parameters"], "parameters", dict))
        features._check_parameters()
        schema, rules = Schema.from_json(content["schema"]), content["conjunctions"]
        expressions = [Expression.from_json(one, schema) for one in content["expressions"]]
        searches = [Search(*map(int, one[:3]), *map(float, one[3:])) for one in content["searches"]]
        selection = Selection(expressions, searches)
        conjunctions = None if rules is None else ConjunctionFeatures._from_json(rules)
        if conjunctions and (
            conjunctions.n_features_in_ > schema.n_columns + len(expressions)
            or conjunctions._schema.categories != schema.categories
        ):
            raise ValueError("its conjunctions were fitted on other columns")
        validation, shares = (list(map(float, content[key])) for key in ("validation", "shares"))
        return features._adopt(schema, selection, conjunctions, HeldOutGain(*validation), shares)


def features_template(features: Any, n_jobs: int | None) -> DerivedFeatures | None:
    """An estimator's `features`, as a transformer that is not fitted."""
    if features is None:
        return None
    if not isinstance(features, DerivedFeatures) and not (isinstance(features, str) and features == "auto"):
        raise ValueError(f"features must be None, 'auto' or a DerivedFeatures, not {features!r}.")
    template = DerivedFeatures() if features == "auto" else clone(features)
    template._check_parameters()
    if not template.passthrough or template.categorical_features is not None or template.objective != "auto":
        raise ValueError(
            "An estimator's features follow its own columns, categorical_features and loss. Leave "
            "passthrough, categorical_features and objective of the DerivedFeatures at their defaults."
        )
    return template if template.n_jobs else template.set_params(n_jobs=n_jobs)


def added_sources(features: DerivedFeatures | ConjunctionFeatures | None, n_columns: int) -> list[list[int]]:
    """The user's columns behind each column that a fitted transformer adds."""
    sources = [[column] for column in range(n_columns)]
    if isinstance(features, DerivedFeatures):
        sources += [one.sources for one in features._selection.expressions]
        features = features.conjunctions_
    for rule in getattr(features, "rules_", ()):
        sources.append(sorted({column for one in rule.conditions for column in sources[one.column]}))
    return sources[n_columns:]

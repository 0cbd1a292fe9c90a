"""The meta-estimator around any host."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from screening_plugins import data
from screening_plugins.data import Table
from screening_plugins.data._dask import is_dask
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._units import Units
from screening_plugins.estimators._base import RawRows, listed_sets
from screening_plugins.estimators._dask import lazily, partitions
from screening_plugins.estimators._derived import DerivedFeatures, added_sources, features_template
from screening_plugins.estimators._outer_split import pass_on_structure
from screening_plugins.estimators._ranker import ScreeningRanker, _graded
from screening_plugins.estimators._screened_dask import host_collections
from screening_plugins.features._explanation import explanation
from screening_plugins.hosts._wrapped import WrappedHost
from screening_plugins.losses import LambdaRank
from screening_plugins.losses._outputs import HostMargins
from screening_plugins.selection._scoring import check_scoring

_HOSTS = {"XGBModel": "xgboost", "LGBMModel": "lightgbm", "CatBoost": "catboost"}  # by base class
_BY_ROW = ("base_margin", "init_score", "baseline", "subgroup_id", "group_weight")
# The loss that derived columns are selected under, by a part of the name of a host's objective.
_OBJECTIVES = {name: name for name in ("poisson", "gamma", "tweedie")} | dict.fromkeys(
    ("absolute", "l1", "mae", "mape", "quantile", "huber", "fair"), "pseudo_huber"
)


def _wrap(estimator: Any) -> WrappedHost:
    kind, bases = type(estimator).__name__, type(estimator).__mro__
    if any(base.__module__.split(".")[1:2] == ["spark"] for base in bases):
        raise TypeError(f"Screened cannot drive {kind} on a cluster. Give that the host's ScreeningCallback.")
    host = next((_HOSTS[base.__name__] for base in bases if base.__name__ in _HOSTS), None)
    if host is None or kind in _HOSTS:
        raise TypeError(
            f"Screened takes a classifier, regressor or ranker of XGBoost, LightGBM or CatBoost, not {kind}."
        )
    return import_module(f"screening_plugins.{host}._wrapped").Wrapped(estimator)


def _is_ranker(estimator: Any) -> bool:
    return any(base.__name__.endswith("Ranker") for base in type(estimator).__mro__)


class Screened(MetaEstimatorMixin, BaseEstimator):
    """An XGBoost, LightGBM or CatBoost estimator that stops by itself, and takes any table.

    Pilots on part of the rows find how long to train, and the host is then fitted on all of them. XGBoost's
    and LightGBM's weak splits are screened out on the way.

    Parameters
    ----------
    estimator : classifier, regressor or ranker of XGBoost, LightGBM or CatBoost
        Or one of `xgboost.dask` or `lightgbm.dask`, for Dask collections.
        A copy is fitted, with every setting that was given. A round count is a limit; left at the host's
        default, it is lifted.
    features : "auto" or DerivedFeatures, optional
        Add the ratios, differences, parts of dates and conjunctions that help on held-out rows.
    scoring : str or callable, optional
        A scikit-learn scorer or its name, which decides the stop. None is the objective's loss.

    Attributes
    ----------
    estimator_ : object
        The plain fitted host. It takes `host_input(X)`. XGBoost's labels are positions in `classes_`.
    features_ : DerivedFeatures or None
        Its `expressions_` are the columns that were added.
    n_rounds_ : int
    held_out_loss_ : float
        The loss on rows that the pilots never trained on. NaN if no pilot ran.
    held_out_score_ : float
        `scoring` on those rows, or else the negative of that loss. Higher is better.
    pilots_ : list of dict
        The candidates that were tried, as in `ScreeningCallback`.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The host's. A derived column's is shared among the columns that it is made of.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    __metadata_request__fit: ClassVar[dict[str, bool | None]] = {
        **dict.fromkeys(("groups", "time"), True),
        **dict.fromkeys(("eval_set", "callbacks", "base_margin", "init_score", "baseline")),
    }
    __metadata_request__score: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(self, estimator: Any, features: Any = None, scoring: Any = None) -> None:
        self.estimator, self.features, self.scoring = estimator, features, scoring

    def __sklearn_clone__(self) -> Self:
        pass_on_structure(self, _is_ranker(self.estimator))
        try:
            host = _wrap(self.estimator)
        except TypeError:  # it is for `fit` to refuse
            return super().__sklearn_clone__()
        shell = copy(self).set_params(estimator=None)
        return super(Screened, shell).__sklearn_clone__().set_params(estimator=host.unfitted())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        if not hasattr(self.estimator, "__sklearn_tags__") or _is_ranker(self.estimator):
            return tags
        if is_classifier(self.estimator):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None, **options: Any
    ) -> Self:
        """Find on held-out rows how long to train, and then fit the host on all rows.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,), or (n_rows, n_targets) if the regressor takes that
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            Such as the customer of each row, if the model is for new customers. Whole groups are held out.
            For a ranker, each row's query, in any order, unless the host's own argument gives that.
        time : array-like of shape (n_rows,), optional
            Dates or numbers, if the model is for later rows. The latest are held out.
        **options
            For the host's `fit`, such as `eval_set`, whose tables and labels are read as X and y are.
        """
        host = _wrap(_wrap(self.estimator).unfitted())
        settings = host.given(options)
        features = self._check(host, settings)
        categorical, source = host.categorical(settings, features is not None), None
        if host.is_on_dask:
            _check_cluster(host, settings, X, groups is not None or time is not None)
            given = RawRows(X, y, sample_weight, options.get(host.OFFSET), groups, time)
            source = partitions(self, given, categorical, reads_rows=features is not None)
            X, y, sample_weight, options[host.OFFSET], groups, time = source.table(), *source.per_row.values()
        weights = data.read_weights(sample_weight, n_rows := data.count_rows(X))
        table = data.read_table(X, weights=weights, categorical=categorical)
        classes, y = self._read_target(y, n_rows, weights)
        units = Units.read(n_rows, groups, time)
        queries = _take_queries(host, options, units, n_rows) if host.is_ranker else None
        train = Dataset(table, y, weights, units=units._replace(groups=queries) if groups is None else units)

        # The hosts need a query's rows together, and would learn the classes and bins of weightless rows.
        rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
        if queries is not None:
            rows = rows[np.argsort(queries[rows], kind="stable")]
            queries = np.unique(queries[rows], return_inverse=True)[1]
        if not np.array_equal(rows, np.arange(n_rows)):
            train = train.take(rows).compact()
        for name in settings.keys() & options.keys() & set(_BY_ROW):
            if len(values := np.asarray(options[name])) != n_rows:
                raise ValueError(
                    f"{name} must have a value for each of the {n_rows} rows, not {len(values)}."
                )
            options[name] = values[rows]
        if features is not None:
            _fit_features(features, train, classes, host, options.get(host.OFFSET))

        reader = _HostReader(host, table.schema, features, classes)
        _convert_evaluation_sets(options, reader)
        if source is None:
            columns = reader.columns(train.table)
            y = train.y if classes is None else host.labels(train.y.astype(np.intp), classes)
        else:
            seed = value if isinstance(value := settings.get("random_state"), int) else 0
            columns, y, train, options[host.OFFSET] = host_collections(
                source, train, reader.pair, has_classes=classes is not None, seed=seed
            )
        report = host.fit(columns, y, train, queries, self.scoring, options)

        self.estimator_, self.features_, self._schema = host.model, features, table.schema
        self.n_rounds_, self.pilots_ = host.n_rounds(), list(report.records)
        self.held_out_loss_, self.held_out_score_ = report.held_out_loss, report.held_out_score
        data.record_features(self, table.schema)
        self.__dict__.pop("classes_", None)
        if classes is not None:
            self.classes_ = classes
        return self

    def _check(self, host: WrappedHost, settings: dict[str, Any]) -> DerivedFeatures | None:
        """Refuse what cannot be obeyed, and return the transformer to fit."""
        if self.scoring is not None and check_scoring(self.scoring) and host.is_ranker:
            raise ValueError(
                "A scikit-learn scorer knows no queries. Leave scoring out: a ranker stops on NDCG."
            )
        n_jobs = settings.get("n_jobs", settings.get("thread_count"))
        features = features_template(self.features, n_jobs or None)
        if features is not None:
            for name in sorted(settings.keys() & host.PER_COLUMN):
                raise ValueError(
                    f"{name} would not hold for derived columns. Leave out either it or features."
                )
            if host.objective().startswith(("survival", "cox")):
                raise ValueError("Columns cannot be derived for a survival objective. Leave features out.")
        return features

    def _read_target(self, y: Any, n_rows: int, weights: Any) -> tuple[np.ndarray | None, np.ndarray]:
        if is_classifier(self):
            classes, codes = data.read_labels(y, n_rows, weights)
            return classes, codes.astype(float)
        if (values := np.asarray(y)).ndim == 2 and values.shape[1] > 1:
            return None, np.column_stack([data.read_targets(one, n_rows) for one in values.T])
        return None, data.read_targets(y, n_rows)

    def host_input(self, X: Any) -> Any:
        """X as `estimator_` takes it.

        Parameters
        ----------
        X : frame, array or sparse matrix

        Returns
        -------
        pandas.DataFrame, ndarray or CSR matrix
            Text is categorical, times are seconds, and the derived columns come last. It is a frame if the
            training table had names or categories.
        """
        return self._reader.columns(X)

    @lazily
    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """Classes, values or a ranker's scores. `options` go to the host, such as XGBoost's `base_margin`."""
        if is_classifier(self):
            margins = np.atleast_2d(self.decision_function(X, **options).T)
            return HostMargins(margins).likeliest(self.classes_)
        return self._ask(self._host.model.predict, X, **options)

    @available_if(is_classifier)
    @lazily
    def predict_proba(self, X: Any, **options: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        return self._ask(self._host.model.predict_proba, X, **options)

    @available_if(is_classifier)
    @lazily
    def decision_function(self, X: Any, **options: Any) -> np.ndarray:
        """The host's margins: the log-odds of the second class, or a column for each class."""
        margins = self._ask(self._host.margins, X, **options)
        return margins[:, 1] - margins[:, 0] if margins.shape[1:] == (2,) else margins

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Accuracy, R², or for a ranker the mean NDCG@10 of the queries in `groups`."""
        predictions = np.asarray(self.predict(X))
        if not self._host.is_ranker:
            metric = accuracy_score if is_classifier(self) else r2_score
            return float(metric(y, predictions, sample_weight=sample_weight))
        loss = LambdaRank(parameter=ScreeningRanker.k)
        targets = _graded(RawRows(X, y, sample_weight, groups=groups), len(predictions), loss)
        return 1 - loss.mean(predictions[None].astype(float), *targets)

    def explain(self, X: Any) -> Any:
        """The host's own SHAP values of the margin, in X's columns.

        Parameters
        ----------
        X : frame, array or sparse matrix

        Returns
        -------
        shap.Explanation
            A derived column's value is shared equally among the columns that it is made of.
        """
        table, added = self._reader.table(X), added_sources(self.features_, self.n_features_in_)
        values, n_inputs = self._ask(self._host.contributions, table), table.n_columns + len(added) + 1
        values = values.reshape(table.n_rows, math.prod(values.shape[1:]) // n_inputs, n_inputs)
        return explanation(values, table, added, getattr(self, "classes_", np.zeros(0)).tolist())

    @property
    def feature_importances_(self) -> np.ndarray:
        """See the class's attributes."""
        own, added = np.split(self._host.model.feature_importances_.astype(float), [self.n_features_in_])
        for importance, sources in zip(added, added_sources(self.features_, len(own)), strict=True):
            own[sources] += importance / len(sources)
        return own

    @property
    def _host(self) -> WrappedHost:
        check_is_fitted(self)
        return _wrap(self.estimator_)

    @property
    def _reader(self) -> _HostReader:
        return _HostReader(self._host, self._schema, self.features_, getattr(self, "classes_", None))

    def _ask(self, method: Callable[..., np.ndarray], X: Any, **options: Any) -> np.ndarray:
        """The hosts refuse a table of no rows, so one row of gaps shows the shape of their answer."""
        reader = self._reader
        if (table := reader.table(X)).n_rows:
            return method(reader.columns(table), **options)
        gaps = [np.array([-1 if table.schema.is_categorical(j) else np.nan]) for j in range(table.n_columns)]
        return method(reader.columns(Table(table.schema, 1, stored=gaps)))[:0]


@dataclass(frozen=True)
class _HostReader:
    """Turns the user's tables and labels into the host's, as those of the fit were."""

    host: WrappedHost
    schema: data.Schema
    features: DerivedFeatures | None
    classes: np.ndarray | None

    def table(self, X: Any) -> Table:
        return data.read_like(X, self.schema, "Screened")

    def columns(self, X: Any) -> Any:
        table, features = self.table(X), self.features
        if features is not None:
            table = table.with_columns(features._added_names(), features._added_columns(table))
        return self.host.columns(table, self.schema.named)

    def labels(self, y: Any) -> np.ndarray:
        if self.classes is None:
            return np.asarray(y)
        return self.host.labels(data.encode_labels(y, len(y), self.classes).astype(np.intp), self.classes)

    def pair(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        return self.columns(X), self.labels(y)


def _check_cluster(host: WrappedHost, settings: dict[str, Any], X: Any, has_units: bool) -> None:
    if not is_dask(X):
        raise TypeError(f"{type(host.model).__name__} trains on a cluster, so X must be a Dask collection.")
    refused: list[str] = [name for name in ("eval_set", "eval_X", "client") if name in settings]
    refused += ["class_weight beside groups or time"] * (has_units and "class_weight" in settings)
    if refused or _is_ranker(host.model):
        raise ValueError(
            f"On Dask, Screened cannot take {refused[0] if refused else 'a ranker'}. Leave it out."
        )


def _take_queries(host: WrappedHost, options: dict[str, Any], units: Units, n_rows: int) -> np.ndarray:
    """From the host's own argument, which is taken out of `options`, or else from the groups."""
    ids, sizes = options.pop(host.QUERY, None), options.pop("group", None)
    if sizes is not None:
        ids = np.repeat(np.arange(len(sizes)), sizes)
    queries = units.groups if ids is None else Units.read(n_rows, ids).groups
    if queries is None:
        raise ValueError("A ranker needs the query of each row: pass groups to fit.")
    return queries


def _fit_features(
    features: DerivedFeatures, train: Dataset, classes: np.ndarray | None, host: WrappedHost, offsets: Any
) -> None:
    if train.y.ndim > 1:
        raise ValueError("Columns are derived for one target, and y has several. Leave features out.")
    y, objective = train.y.astype(np.intp), "log_loss"
    if classes is None:
        named = (own for part, own in _OBJECTIVES.items() if part in host.objective())
        y, objective = train.y, next(named, "squared_error")
    units = {"groups": train.units.groups, "time": train.units.periods}
    features.set_params(objective=objective).fit(train.table, y, train.weights, base_margin=offsets, **units)


def _convert_evaluation_sets(options: dict[str, Any], reader: _HostReader) -> None:
    """In place. A CatBoost Pool is passed on as it is."""
    if (sets := options.get("eval_set")) is not None:
        options["eval_set"] = [
            reader.pair(*one[:2]) if isinstance(one, list | tuple) else one for one in listed_sets(sets)
        ] or None
    for name, convert in ("eval_X", reader.columns), ("eval_y", reader.labels):  # LightGBM's, from 4.7
        if (given := options.get(name)) is not None:
            options[name] = tuple(map(convert, given)) if isinstance(given, tuple) else convert(given)

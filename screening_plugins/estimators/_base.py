"""What the regressor, the classifier and the ranker share: their arguments, and the steps of `fit`."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from time import monotonic
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from screening_plugins.boosting._boosting import Fit
from screening_plugins.boosting._deriving import Selection
from screening_plugins.boosting._training import Training, check_outputs
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._columns import RuleLearner
from screening_plugins.data import Schema, Table, read_like
from screening_plugins.data._dask import is_dask
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._units import Units
from screening_plugins.estimators import _checks, _continuing, _dask
from screening_plugins.estimators._conjunctions import fit_conjunctions
from screening_plugins.estimators._constraints import read_constraints
from screening_plugins.estimators._derived import DerivedFeatures, features_template
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._margins import read_offsets
from screening_plugins.estimators._model import BoostedModel
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._expression import Expression
from screening_plugins.losses import Loss
from screening_plugins.screening._params import LearnedScreening, ScreeningParams, check_screening
from screening_plugins.selection._scoring import Scorer


class RawRows(NamedTuple):
    """A table and what comes with it, as the user gave them."""

    X: Any
    y: Any
    weights: Any = None
    offset: Any = None
    groups: Any = None
    time: Any = None


class Task(NamedTuple):
    """What the training rows' y asks for."""

    loss: Loss
    y: np.ndarray
    weights: np.ndarray | None
    units: Units
    classes: np.ndarray | None = None
    class_weight: dict[Any, float] | None = None


# The dataclass only writes the constructor, which scikit-learn needs spelt out in each class.
@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningEstimator(BoostedModel):
    # Rows that a splitter keeps together must stay together in the pilots too.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "time": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"offset": True}

    _needs_groups: ClassVar[bool] = False  # for its loss, and not only for its pilots
    _setting_names: ClassVar[dict[str, str]] = {
        "l2_regularization": "l2",
        **{name: name for name in ("learning_rate", "max_depth", "min_samples_leaf", "max_bins")},
        **{name: name for name in ("subsample", "colsample_bytree", "colsample_bynode")},
    }

    params: ScreeningParams | LearnedScreening | str | None = None
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    max_depth: int | str = "auto"
    min_samples_leaf: int | str = "auto"
    l2_regularization: float | str = "auto"
    max_bins: int | str = "auto"
    subsample: float | str = "auto"
    colsample_bytree: float | str = "auto"
    colsample_bynode: float | str = "auto"
    tree_type: str = "auto"
    categorical_features: Any = None
    features: DerivedFeatures | str | None = None
    conjunctions: ConjunctionFeatures | None = None
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping_rounds: int | None = None
    time_limit: float | None = None
    warm_start: bool = False
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = 0
    progress: bool | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Find on held-out rows how long to train, and then train on all rows.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array
        y : array-like of shape (n_rows,)
            A classifier's labels are text, whole numbers or Booleans. A regressor also takes
            (n_rows, n_targets), in any units.
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            Such as the customer of each row, if the model is for new customers. Whole groups are held out.
        time : array-like of shape (n_rows,), optional
            Dates or numbers, if the model is for later rows. The latest are held out.
        offset : array-like shaped like the margins, optional
            Added to the margins, such as the log of an exposure. Give it to the prediction methods too.
        X_val, y_val, sample_weight_val, offset_val : optional
            Held-out rows of your own. They decide when to stop, and every row of X trains.
        eval_set : list of (X, y), (X, y, weights) or (X, y, weights, offset), optional
            Scored after each round, into `eval_losses_`.
        """
        validation = RawRows(X_val, y_val, sample_weight_val, offset_val)
        self._fit(RawRows(X, y, sample_weight, offset, groups, time), validation, eval_set)
        return self

    def get_metadata_routing(self) -> Any:
        """scikit-learn's requests. Without pilots, `groups` are left to the splitter."""
        requests = super().get_metadata_routing()
        if isinstance(self.params, str | ScreeningParams) and not self._needs_groups:
            requests.fit.add_request(param="groups", alias=False)
        return requests

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.conjunctions_, self.features_ = fitted.conjunctions, None
        # A warm start may select one again.
        expressions = list(dict.fromkeys(one for one in fitted.columns if isinstance(one, Expression)))
        if expressions or self.features is not None:
            template = (
                clone(self.features) if isinstance(self.features, DerivedFeatures) else DerivedFeatures()
            )
            self.features_ = template._adopt(fitted.schema, Selection(expressions, []), fitted.conjunctions)

    @abstractmethod
    def _read_task(self, rows: RawRows, n_rows: int) -> Task: ...

    @abstractmethod
    def _read_targets(self, rows: RawRows, n_rows: int, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets and weights of rows that are only scored."""

    def _fit(self, rows: RawRows, validation: RawRows, eval_set: Any = None) -> None:
        deadline = monotonic() + _checks.seconds(self.time_limit, "time_limit")
        screening, given, engine = self._screening(), self._given_settings(), self._engine()
        n_estimators = _checks.count(self.n_estimators, "n_estimators")
        patience = _checks.count(self.early_stopping_rounds, "early_stopping_rounds")
        if is_on_cluster := is_dask(rows.X):
            rows = _dask.training_rows(self, rows)
        task = self._read_task(rows, n_rows := self._count_rows(rows.X))
        check_outputs(task.loss)
        previous, table = self._read_table(rows.X, task)
        train = Dataset(
            table, task.y, task.weights, read_offsets(rows.offset, n_rows, task.loss), units=task.units
        )
        validation, *entries = (
            _dask.scored_rows(self, one, table) for one in (validation, *_entries(eval_set))
        )
        held_out = self._read_validation(validation, train, task)
        evaluations = [self._read_scored(entry, train, task, "eval_set") for entry in entries]
        if patience and held_out is None and not evaluations:
            raise ValueError(
                "early_stopping_rounds needs rows to watch: pass X_val and y_val, or eval_set=[(X, y)], to "
                "fit. Under the default params, a fit stops by itself without it."
            )
        if not isinstance(screening, LearnedScreening):
            self._check_units_without_pilots(rows)
        scorer, constraints = self._scorer(task, screening), self._constraints(table.schema, task.loss)
        conjunctions, features = None, features_template(self.features, self.n_jobs)
        if previous is not None:
            _continuing.check_settings(
                previous, constraints, self.conjunctions or (features and previous.conjunctions)
            )
            if not _allows_more(n_estimators, previous.forest.n_rounds):
                return
            conjunctions = previous.conjunctions
        elif self.conjunctions is not None:
            if task.y.ndim > 1:
                raise ValueError(
                    "conjunctions are selected for one target. Fit a model for each column of y."
                )
            conjunctions = fit_conjunctions(
                self.conjunctions, rows.X, train, task.loss, self.n_jobs, deadline
            )
        elif features is not None:
            conjunctions = features._conjunctions_for_trainer(train, task.loss, deadline)
        training = Training(
            engine=engine,
            train=train,
            loss=task.loss,
            given=given,
            screening=screening,
            n_estimators=n_estimators,
            n_classes=0 if task.classes is None else len(task.classes),
            validation=held_out,
            evaluations=evaluations,
            early_stopping_rounds=patience,
            learners=[RuleLearner(conjunctions, deadline)] if conjunctions and conjunctions.rules_ else [],
            deriver=features and features._learner(task.loss),
            scorer=scorer,
            constraints=constraints,
            deadline=deadline,
            progress=self.progress,
        )
        if previous is None:
            fit = _dask.run(self, training, rows, task) if is_on_cluster else training.run()
            fitted = Fitted.of(fit, table, task.loss.built_in, task.classes, conjunctions)
        else:
            fitted, fit = _continuing.go_on(previous, training, self.n_jobs)
        fitted = self._completed(_continuing.with_origin(fitted, training, self.n_jobs), training, fit)
        self._finish(fitted, fit.cut_short, training.max_rounds)

    def _completed(self, fitted: Fitted, training: Training, fit: Fit) -> Fitted:
        """With whatever else this kind of estimator learns from a fit."""
        return fitted

    def _read_table(self, X: Any, task: Task) -> tuple[Fitted | None, Table]:
        """The model to go on from, if any, and X."""
        reader = self._reader(X)
        if not _checks.flag(self.warm_start, "warm_start") or not hasattr(self, "_fitted"):
            return None, reader.read_table(X, weights=task.weights, categorical=self.categorical_features)
        _continuing.check_task(self._fitted, task.loss, task.classes)
        _continuing.check_categorical(self._fitted, self.categorical_features)
        return _continuing.widened(self._fitted, X, task.weights, reader, type(self).__name__)

    def _screening(self) -> ScreeningParams | LearnedScreening | None:
        if isinstance(self.params, str) and self.params != "off":
            raise ValueError(f"params must be a screening rule, 'off' or None, not {self.params!r}.")
        return None if self.params == "off" else check_screening(self.params)

    def _scorer(self, task: Task, screening: ScreeningParams | LearnedScreening | None) -> Scorer | None:
        if (scoring := getattr(self, "scoring", None)) is None:
            return None
        if not isinstance(screening, LearnedScreening) or self.early_stopping_rounds is not None:
            raise ValueError(
                "scoring decides when the pilots stop, so it needs the default params, and no "
                "early_stopping_rounds, which watches the loss. For rows of your own, pass X_val and y_val."
            )
        return Scorer(scoring, task.loss.built_in, task.classes, task.class_weight)

    def _check_units_without_pilots(self, rows: RawRows) -> None:
        if (rows.groups is not None and not self._needs_groups) or rows.time is not None:
            raise ValueError(
                f"groups and time decide which rows the pilots hold out, but params={self.params!r} runs no "
                "pilot. Leave params at its default, or leave them out and stop early on an X_val of your "
                "own."
            )

    def _constraints(self, schema: Schema, loss: Loss) -> Constraints:
        constraints = read_constraints(self.monotonic_cst, self.interaction_cst, schema)
        if constraints.monotone and loss.built_in.couples_outputs:
            raise ValueError(
                "monotonic_cst needs two classes: the probabilities of more cannot all rise together."
            )
        return constraints

    def _read_validation(
        self, rows: RawRows, train: Dataset, task: Task, name: str = "X_val"
    ) -> Dataset | None:
        if all(part is None for part in rows):
            return None
        if rows.X is None or rows.y is None:
            raise ValueError("Validation rows need both X_val and y_val.")
        data = self._read_scored(rows, train, task, name)
        if task.class_weight is None:
            return data
        # The fit must stop on the loss that it minimises.
        reader = self._reader(rows.X)
        codes = reader.encode_labels(rows.y, data.table.n_rows, task.classes)
        return data._replace(
            weights=reader.weigh_classes(task.class_weight, task.classes, codes, data.weights)
        )

    def _read_scored(self, rows: RawRows, train: Dataset, task: Task, name: str) -> Dataset:
        if (rows.offset is None) != (train.offsets is None):
            raise ValueError(
                "Give an offset to fit and to every set of held-out rows, or to none: as offset_val, and in "
                "eval_set as (X, y, weights, offset)."
            )
        try:
            n_rows = self._count_rows(rows.X)
            targets, weights = self._read_targets(rows, n_rows, task)
            table = read_like(rows.X, train.table.schema, type(self).__name__)
            return Dataset(table, targets, weights, read_offsets(rows.offset, n_rows, task.loss))
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from None


def _allows_more(n_estimators: int | None, n_rounds: int) -> bool:
    if n_estimators is None or n_estimators > n_rounds:
        return True
    message = f"With warm_start, n_estimators={n_estimators} counts the model's {n_rounds} earlier rounds too"
    if n_estimators < n_rounds:
        raise ValueError(f"{message}, so it must be larger than or equal to {n_rounds}.")
    warnings.warn(f"{message}, so no round was added. Raise it.", UserWarning, stacklevel=5)
    return False


def counted(targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return targets if weights is None or weights.all() else targets[weights > 0]


def listed_sets(eval_set: Any) -> list[Any]:
    """`eval_set` may be one set, which a tuple is unless it holds tuples."""
    if isinstance(eval_set, tuple) and all(isinstance(one, tuple) for one in eval_set):
        return list(eval_set)
    return eval_set if isinstance(eval_set, list) else [eval_set]


def _entries(eval_set: Any) -> list[RawRows]:
    entries = [] if eval_set is None else listed_sets(eval_set)
    if not all(isinstance(entry, tuple | list) and 2 <= len(entry) <= 4 for entry in entries):
        raise ValueError("eval_set must be a list of (X, y), (X, y, weights) or (X, y, weights, offset).")
    return [RawRows(*entry) for entry in entries]

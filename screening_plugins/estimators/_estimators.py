"""The scikit-learn estimators, which need no tuning and no round count."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin

from screening_plugins import tables
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.engines._protocol import Dataset
from screening_plugins.estimators._conjunctions import fit_conjunctions
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._model import BoostedModel
from screening_plugins.estimators._objectives import classification_loss, regression_loss
from screening_plugins.losses import Loss
from screening_plugins.screening._params import LearnedScreening, ScreeningParams, check_screening
from screening_plugins.tables._units import Units
from screening_plugins.training._devices import choose_reader
from screening_plugins.training._rows import with_host_arrays

Objective = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]

_SHARED_DOCUMENTATION = """params : LearnedScreening, ScreeningParams or "off", optional
        The screening rule. The default chooses its threshold and round count on held-out rows. With a
        fixed rule or "off", training runs for `n_estimators` rounds or until early stopping.
    n_estimators : int or "auto"
        The most rounds in the model. A warning says if the pilots asked for more.
    learning_rate, max_depth, min_samples_leaf, l2_regularization, max_bins : number or "auto"
        As in other boosters. "auto" is chosen from the table's size.
    subsample, colsample_bytree, colsample_bynode : float or "auto"
        The shares of rows and of columns that a tree, or a node, may use.
    tree_type : {"auto", "non_oblivious", "oblivious"}
        Oblivious trees use one split for a whole level, and can be exported to CatBoost.
    categorical_features : sequence of names, indices or Booleans, optional
        Columns to treat as categories, besides those of text or of a categorical type.
    conjunctions : ConjunctionFeatures, optional
        A copy is fitted first, and trees may split on its rules as well as on the columns.
    early_stopping_rounds : int, optional
        Stop after so many rounds without a new least loss on the last `eval_set`, and keep the best round.
    device : {"cpu", "cuda"}
        Where to train. A model trained on a GPU predicts without one.
    n_jobs : int, optional
        Threads; by default every core. The model is the same for any number.
    random_state : int, RandomState or None, default=0
    progress : bool, optional
        Whether to show a bar. By default a long fit shows one on a terminal.

    Attributes
    ----------
    n_rounds_ : int
        The rounds in the model.
    held_out_loss_ : float
        The loss on rows that the pilots never saw, in the units of `eval_losses_`. NaN if no pilot ran.
    pilot_curve_ : ndarray
        The best pilot's held-out loss after each round.
    pilots_ : list of dict
        Each candidate's `shape`, `threshold`, `subsample` and `held_out_loss`, and its `rounds` and `weight`
        in the model.
    history_ : list of dict
        For each round: the splits `proposed` and `kept`, and the rule's `threshold`.
    eval_losses_ : ndarray of shape (rounds run, evaluation sets)
    conjunctions_ : ConjunctionFeatures or None
    feature_importances_ : ndarray of shape (n_features_in_,)
    n_features_in_, feature_names_in_
        As in scikit-learn."""


def _documented(estimator: Any) -> Any:
    estimator.__doc__ = (estimator.__doc__ or "").replace("{shared}", _SHARED_DOCUMENTATION)
    return estimator


# The dataclass only writes the constructor, which scikit-learn needs spelt out in each class.
@dataclass(kw_only=True, eq=False, repr=False)
class _ScreeningEstimator(BoostedModel):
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
    conjunctions: ConjunctionFeatures | None = None
    early_stopping_rounds: int | None = None
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = 0
    progress: bool | None = None

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.conjunctions_ = fitted.conjunctions

    def _fit(
        self,
        X: Any,
        train: Dataset,
        loss: Loss,
        units: Units,
        eval_set: Any,
        classes: np.ndarray | None = None,
    ) -> None:
        if isinstance(self.params, str) and self.params != "off":
            raise ValueError(f"params must be a screening rule, 'off' or None, not {self.params!r}.")
        screening = None if self.params == "off" else check_screening(self.params)
        if units.codes is not None and not isinstance(screening, LearnedScreening):
            raise ValueError(
                f"groups and time decide which rows the pilots hold out, but params={self.params!r} runs no "
                "pilot. Leave params at its default, or stop early on an eval_set of your own."
            )
        given = self._given_settings()
        evaluations = [self._read_evaluation(entry, train, loss, classes) for entry in _entries(eval_set)]
        conjunctions = None
        if self.conjunctions is not None:
            conjunctions = fit_conjunctions(self.conjunctions, X, train, loss, self.n_jobs)
        self._train(
            train,
            loss,
            given,
            screening,
            units,
            evaluations=evaluations,
            early_stopping_rounds=self.early_stopping_rounds,
            classes=classes,
            conjunctions=conjunctions,
        )

    def _read_training_rows(self, X: Any, y: np.ndarray, weights: Any, offset: Any, loss: Loss) -> Dataset:
        reader = choose_reader(X, self.device)
        table = reader.read_table(X, weights=weights, categorical=self.categorical_features)
        return Dataset(table, y, weights, tables.read_offsets(offset, table.n_rows, loss.n_outputs))

    def _read_evaluation(
        self, entry: tuple, train: Dataset, loss: Loss, classes: np.ndarray | None
    ) -> Dataset:
        X, y, sample_weight, offset = (*entry, None, None)[:4]
        if (offset is None) != (train.offsets is None):
            raise ValueError(
                "Give an offset to fit and to each eval_set, as (X, y, weights, offset), or to none."
            )
        n_rows, reader = tables.count_rows(X), choose_reader(X, self.device)
        y = y if classes is None else reader.encode_labels(y, n_rows, classes)
        table = tables.read_like(X, train.table.schema, type(self).__name__)
        targets, weights = reader.read_targets(y, n_rows), reader.read_weights(sample_weight, n_rows)
        if classes is None:
            try:
                loss.check_targets(_counted(targets, weights))
            except ValueError as error:
                raise ValueError(f"In eval_set: {error}") from None
        return Dataset(table, targets, weights, tables.read_offsets(offset, n_rows, loss.n_outputs))


def _scaled(loss: Loss, train: Dataset) -> Loss:
    if type(loss).scaled_to is Loss.scaled_to:  # spares a copy from the GPU
        return loss
    host = with_host_arrays(train)
    return loss.scaled_to(host.y, host.weights)


def _counted(targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return targets if weights is None or weights.all() else targets[weights > 0]


def _entries(eval_set: Any) -> list[tuple]:
    entries = [] if eval_set is None else eval_set
    if isinstance(entries, tuple) and entries and not isinstance(entries[0], tuple):
        entries = [entries]
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, tuple | list) and 2 <= len(entry) <= 4 for entry in entries
    ):
        raise ValueError("eval_set must be a list of (X, y), (X, y, weights) or (X, y, weights, offset).")
    return [tuple(entry) for entry in entries]


@_documented
@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningRegressor(RegressorMixin, _ScreeningEstimator):
    """Gradient-boosted trees that screen their own splits and stop by themselves.

    Parameters
    ----------
    loss : {"squared_error", "poisson", "gamma", "tweedie", "pseudo_huber"} or callable
        A function takes `(y, margins)` and returns each row's gradient and hessian, and optionally its
        loss. Weights are applied afterwards, and `predict` gives the margins.
    loss_parameter : float, optional
        Tweedie's variance power (1.5 by default), or the residual at which pseudo-Huber turns linear (by
        default half of y's median absolute deviation).
    {shared}
    """

    _kind = "ScreeningRegressor"

    loss: str | Objective = "squared_error"
    loss_parameter: float | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Find on held-out rows how long to train, and then train on all rows.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            Such as the customer of each row, if the model is for new customers. Whole groups are held out.
        time : array-like of shape (n_rows,), optional
            Dates or numbers, if the model is for later rows. The latest are held out.
        offset : array-like of shape (n_rows,), optional
            Added to the margins, such as the log of an exposure. Give it to `predict` too.
        eval_set : list of (X, y), (X, y, weights) or (X, y, weights, offset), optional
            Scored after each round, into `eval_losses_`.
        """
        loss, n_rows = regression_loss(self.loss, self.loss_parameter), tables.count_rows(X)
        reader = choose_reader(X, self.device)
        targets, weights = reader.read_targets(y, n_rows), reader.read_weights(sample_weight, n_rows)
        loss.check_training_targets(_counted(targets, weights))
        train = self._read_training_rows(X, targets, weights, offset, loss)
        loss = loss if self.loss_parameter is not None else _scaled(loss, train)
        self._fit(X, train, loss, Units.read(n_rows, groups, time), eval_set)
        return self

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predict y, in its own units."""
        margins = self._margins(X, offset)
        return self._fitted.link.inverse_link(margins)[0]

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.classes is not None:
            raise ValueError("a regressor has no classes")
        super()._adopt(fitted)


@_documented
@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningClassifier(ClassifierMixin, _ScreeningEstimator):
    """Gradient-boosted trees that screen their own splits and stop by themselves.

    Parameters
    ----------
    loss : "log_loss" or callable
        A function takes `(y, margins)`, with y as positions in `classes_` and margins shaped like
        `decision_function`. It returns gradients and hessians of that shape, and optionally each
        row's loss. Probabilities are the margins' sigmoid or softmax.
    class_weight : dict or "balanced", optional
        Multiplies the weights of the training rows.
    {shared}
    classes_ : ndarray
    """

    _kind = "ScreeningClassifier"

    loss: str | Objective = "log_loss"
    class_weight: dict[Any, float] | str | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Find on held-out rows how long to train, and then train on all rows.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            Labels: text, whole numbers or Booleans.
        sample_weight : array-like of shape (n_rows,), optional
        groups : array-like of shape (n_rows,), optional
            Such as the customer of each row, if the model is for new customers. Whole groups are held out.
        time : array-like of shape (n_rows,), optional
            Dates or numbers, if the model is for later rows. The latest are held out.
        offset : array-like shaped like `decision_function`, optional
            Added to the margins. Give it to the prediction methods too.
        eval_set : list of (X, y), (X, y, weights) or (X, y, weights, offset), optional
            Scored after each round, into `eval_losses_`.
        """
        n_rows, reader = tables.count_rows(X), choose_reader(X, self.device)
        weights = reader.read_weights(sample_weight, n_rows)
        classes, codes = reader.read_labels(y, n_rows, weights)
        weights = reader.weigh_classes(self.class_weight, classes, codes, weights)
        loss = classification_loss(self.loss, len(classes))
        train = self._read_training_rows(X, reader.read_targets(codes, n_rows), weights, offset, loss)
        self._fit(X, train, _scaled(loss, train), Units.read(n_rows, groups, time), eval_set, classes)
        return self

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Margins: the log-odds of the second of two classes, or one column a class."""
        margins = self._margins(X, offset)
        return margins[0] if len(margins) == 1 else margins.T

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The probability of each of `classes_`, shaped (n_rows, n_classes)."""
        margins = self._margins(X, offset)
        if len(margins) == 1:
            return special.expit(margins.T * [-1, 1])
        return special.softmax(margins.T, axis=1)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable class."""
        margins = self._margins(X, offset)
        return self.classes_[
            (margins[0] > 0).astype(np.intp) if len(margins) == 1 else margins.argmax(axis=0)
        ]

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.classes is None:
            raise ValueError("a classifier needs classes")
        super()._adopt(fitted)
        self.classes_ = fitted.classes

"""The classifier."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from screening_plugins.data._reading import is_on_device
from screening_plugins.data._table import to_numpy
from screening_plugins.data._targets import on_host
from screening_plugins.data._units import Units
from screening_plugins.estimators._base import RawRows, ScreeningEstimator, Task
from screening_plugins.estimators._dask import lazily
from screening_plugins.estimators._docstrings import documented
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._host_arguments import translating
from screening_plugins.estimators._objectives import Objective, classification_loss, for_targets
from screening_plugins.losses._outputs import HostMargins


@documented
@translating
@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningClassifier(ClassifierMixin, ScreeningEstimator):
    """Gradient-boosted trees that screen their own splits and stop by themselves.

    Parameters
    ----------
    loss : "log_loss" or callable
        A function takes `(y, margins)`, with y as positions in `classes_` and margins shaped like
        `decision_function`. It returns gradients and hessians of that shape, and optionally each
        row's loss. Probabilities are the margins' sigmoid or softmax.
    class_weight : dict or "balanced", optional
        Multiplies the weights of the training rows and of `X_val`.
    scoring : str or callable, optional
        A scikit-learn scorer or its name. It decides when to stop, the blend and the pruning, on held-out
        rows and with their weights. By default the loss does. Trees are grown on the loss either way.
    {arguments}
    classes_ : ndarray
    """

    _kind = "ScreeningClassifier"

    loss: str | Objective = "log_loss"
    class_weight: dict[Any, float] | str | None = None
    scoring: Any = None

    @lazily
    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Margins: the log-odds of the second of two classes, or one column a class."""
        return self._outputs(X, offset).decisions()

    @lazily
    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The probability of each of `classes_`, shaped (n_rows, n_classes)."""
        return self._outputs(X, offset).probabilities()

    @lazily
    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The most probable class."""
        return self._outputs(X, offset).likeliest(self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows whose class is predicted."""
        y, weights = (to_numpy(one) if is_on_device(one) else one for one in (y, sample_weight))
        predicted = HostMargins(self._margins(X, offset)).likeliest(self.classes_)
        return float(accuracy_score(y, predicted, sample_weight=weights))

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """What `decision_function` gives after each round."""
        return (stage.decisions() for stage in self._staged_outputs(X, offset))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """What `predict_proba` gives after each round."""
        return (stage.probabilities() for stage in self._staged_outputs(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """What `predict` gives after each round."""
        return (stage.likeliest(self.classes_) for stage in self._staged_outputs(X, offset))

    def _read_task(self, rows: RawRows, n_rows: int) -> Task:
        reader = self._reader(rows.X)
        given = reader.read_weights(rows.weights, n_rows)
        classes, codes = reader.read_labels(rows.y, n_rows, given)
        y = reader.read_targets(codes, n_rows)
        weights = reader.weigh_classes(self.class_weight, classes, codes, given)
        loss = for_targets(classification_loss(self.loss, len(classes)), y, weights)
        class_weight = self.class_weight
        if isinstance(class_weight, str):  # balanced over these rows, and not over those of X_val
            totals = np.bincount(
                on_host(codes, "y").astype(np.intp),
                None if given is None else on_host(given, "sample_weight"),
            )
            class_weight = dict(zip(classes.tolist(), totals.mean() / totals, strict=True))
        return Task(loss, y, weights, Units.read(n_rows, rows.groups, rows.time), classes, class_weight)

    def _read_targets(self, rows: RawRows, n_rows: int, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
        reader = self._reader(rows.X)
        codes = reader.encode_labels(rows.y, n_rows, task.classes)
        return reader.read_targets(codes, n_rows), reader.read_weights(rows.weights, n_rows)

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.classes is None:
            raise ValueError("a classifier needs classes")
        super()._adopt(fitted)
        self.classes_ = fitted.classes

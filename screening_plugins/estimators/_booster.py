"""ibu-boost's interface to the trainer."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from screening_plugins.boosting._training import Training
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.estimators._checks import count
from screening_plugins.estimators._dask import lazily
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._model import BoostedModel
from screening_plugins.losses import Logistic, Loss, SquaredError
from screening_plugins.screening._params import LearnedScreening, ScreeningParams, check_screening

_DEFAULT_PARAMS = ScreeningParams()
# In place of what the other estimators choose from the table.
_PLAIN = {
    name: getattr(TreeSettings, name)
    for name in ("colsample_bynode", "category_penalty", "category_smoothing", "min_hessian")
}


def objective_loss(objective: str) -> Loss:
    if objective not in ("regression", "binary"):
        raise ValueError(
            f"objective must be 'regression' or 'binary', not {objective!r}. ScreeningRegressor and "
            "ScreeningClassifier have more losses."
        )
    return Logistic() if objective == "binary" else SquaredError()


@dataclass(eq=False, repr=False)
class ScreeningBooster(BoostedModel):
    """Boosted trees under a fixed screening threshold, with the arguments of ibu-boost's class.

    For new code, `ScreeningRegressor` and `ScreeningClassifier` are more accurate and need no round count.

    Parameters
    ----------
    n_estimators : int, default=100
    learning_rate : float, default=0.1
    max_depth : int, default=6
    min_samples_leaf : int, default=20
    num_bins : int, default=255
        Quantile bins for each feature, at most 255.
    params : ScreeningParams or LearnedScreening, default=ScreeningParams()
        A node whose best split has rho = 0 becomes a leaf. Leaves are `-G / (H + params.lam)`.
    tree_type : {"oblivious", "non_oblivious"}
    objective : {"regression", "binary"}
        Squared error, or log loss on labels 0 and 1.
    device : {"cpu", "cuda"}
    n_jobs : int, optional
        Threads; by default every core. The model is the same for any number.
    random_state : int, RandomState or None, default=0
        Only the learned rule draws at random.
    progress : bool, optional
        Whether to show a bar. By default a long fit shows one on a terminal.

    Attributes
    ----------
    base_score_ : float
        The mean of y, or its logit.
    history_, n_rounds_, feature_importances_, n_features_in_, feature_names_in_
        As in `ScreeningRegressor`.
    """

    _kind = "ScreeningBooster"
    _setting_names: ClassVar[dict[str, str]] = {
        "num_bins": "max_bins",
        **{name: name for name in ("learning_rate", "max_depth", "min_samples_leaf")},
    }

    n_estimators: int = 100
    learning_rate: float = 0.1
    max_depth: int = 6
    min_samples_leaf: int = 20
    num_bins: int = 255
    params: ScreeningParams | LearnedScreening | None = _DEFAULT_PARAMS
    tree_type: str = "oblivious"
    objective: str = "regression"
    device: str = "cpu"
    _: KW_ONLY
    n_jobs: int | None = None
    random_state: Any = 0
    progress: bool | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run `n_estimators` rounds on a frame, array or sparse matrix."""
        loss, screening = objective_loss(self.objective), check_screening(self.params or _DEFAULT_PARAMS)
        l2 = screening.lam if isinstance(screening, ScreeningParams) else _DEFAULT_PARAMS.lam
        given = _PLAIN | {"l2": l2} | self._given_settings()
        n_rows, reader = self._count_rows(X), self._reader(X)
        targets, weights = reader.read_targets(y, n_rows), reader.read_weights(sample_weight, n_rows)
        binary = self.objective == "binary"
        if binary:
            _check_binary(targets if weights is None else targets[weights > 0])
        training = Training(
            engine=self._engine(),
            train=Dataset(read_table(X, weights=weights), targets, weights),
            loss=loss,
            given=given,
            screening=screening,
            n_estimators=count(self.n_estimators, "n_estimators"),
            safe_steps=False,  # its leaves are exactly those of ibu-boost
            progress=self.progress,
        )
        fit = training.run()
        fitted = Fitted.of(fit, training.train.table, loss, np.arange(2) if binary else None)
        self._finish(fitted, fit.cut_short, training.max_rounds)
        return self

    @lazily
    def predict(self, X: Any) -> np.ndarray:
        """Predict y, or under the binary objective its log-odds."""
        return self._outputs(X).decisions()

    @lazily
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability that y is 1, shaped (n_rows,)."""
        if self._checked_fit().classes is None:
            raise ValueError("predict_proba needs a model fitted with objective='binary'.")
        return self._outputs(X).probabilities()[:, 1]

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.link.name not in ("squared_error", "logistic"):
            raise ValueError("a ScreeningBooster's loss is squared or logistic")
        super()._adopt(fitted)
        self.base_score_ = float(fitted.forest.base_margin[0])


def _check_binary(y: np.ndarray) -> None:
    low, high = float(y.min()), float(y.max())
    if low < 0 or high > 1:
        raise ValueError(
            f"objective='binary' needs labels 0 and 1, but y spans {low:g} to {high:g}. ScreeningClassifier "
            "takes any labels."
        )
    if low == high:
        raise ValueError(f"y has only one class ({low:g}); objective='binary' needs two.")

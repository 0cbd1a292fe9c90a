"""The metrics. Each also says how much every row moves it, from which the verdict gets its noise."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

TINY = np.finfo(float).eps
LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost")


class Measure(NamedTuple):
    loss: float  # lower is better
    influence: np.ndarray  # each row's share of the loss's sampling error; these sum to zero


def _mean(losses: np.ndarray, shares: np.ndarray) -> Measure:
    mean = float(shares @ losses)
    return Measure(mean, shares * (losses - mean))


def _log_loss(y: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> Measure:
    return _mean(-np.log(predicted[np.arange(len(y)), y].clip(TINY)), shares)


def _error_rate(y: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> Measure:
    return _mean((predicted.argmax(axis=1) != y).astype(float), shares)


def _misranked(is_positive: np.ndarray, scores: np.ndarray, shares: np.ndarray) -> Measure:
    """1 - AUC. As in DeLong's test, a row's loss is the share of the other class on its wrong side."""
    rank = np.unique(scores, return_inverse=True)[1]
    positive, negative = (shares * side / (shares @ side) for side in (is_positive, ~is_positive))
    positives, negatives = np.bincount(rank, positive), np.bincount(rank, negative)
    of_positives = _mean((1 - np.cumsum(negatives) + negatives / 2)[rank], positive)
    of_negatives = _mean((np.cumsum(positives) - positives / 2)[rank], negative)
    return Measure(max(of_positives.loss, 0), of_positives.influence + of_negatives.influence)


def _one_less_auc(y: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> Measure:
    """With more than two classes, the mean over each class against the rest."""
    labels = [1] if predicted.shape[1] == 2 else np.unique(y)
    losses, influences = zip(*(_misranked(y == k, predicted[:, k], shares) for k in labels), strict=True)
    return Measure(float(np.mean(losses)), np.mean(influences, axis=0))


def _rmse(y: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> Measure:
    squared = _mean((y - predicted) ** 2, shares)
    return Measure(squared.loss**0.5, squared.influence / (2 * squared.loss**0.5 or 1))


def _mae(y: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> Measure:
    return _mean(np.abs(y - predicted), shares)


def _deviance(y: np.ndarray, predicted: np.ndarray, shares: np.ndarray) -> Measure:
    return _mean(2 * kl_div(y, predicted.clip(TINY)), shares)


class Metric(NamedTuple):
    label: str
    tasks: tuple[str, ...]
    function: Callable[[np.ndarray, np.ndarray, np.ndarray], Measure]
    higher_is_better: bool = False  # The score is then 1 less the loss.
    # Its names for early stopping, by task: scikit-learn's, LightGBM's, XGBoost's and CatBoost's.
    # A task whose training loss it is needs none.
    names: Mapping[str, tuple[str, str, str, str | None]] = {}

    def measure(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None) -> Measure:
        predictions = np.asarray(predictions, dtype=np.float64)
        if not np.isfinite(predictions).all():
            raise ValueError("Some predictions are missing or infinite.")
        if predictions.ndim == 2:  # Single-precision probabilities do not quite sum to one.
            predictions = predictions / predictions.sum(axis=1, keepdims=True)
        shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
        return self.function(y, predictions, shares)

    def name_in(self, library: str, task: str) -> str | None:
        return self.names[task][LIBRARIES.index(library)] if task in self.names else None

    def score(self, loss: float) -> float:
        return 1 - loss if self.higher_is_better else loss


CLASSES, NUMBERS = ("binary", "multiclass"), ("regression", "poisson")
_AUC = {
    "binary": ("roc_auc", "auc", "auc", "AUC"),
    "multiclass": ("roc_auc_ovr", "auc_mu", "auc", "AUC"),
}
_ACCURACY = {
    "binary": ("accuracy", "binary_error", "error", "Accuracy"),
    "multiclass": ("accuracy", "multi_error", "merror", "Accuracy"),
}
# Under its Poisson loss, CatBoost would measure these on the logarithm of the prediction.
_RMSE = {"poisson": ("neg_root_mean_squared_error", "rmse", "rmse", None)}
_MAE = {
    "regression": ("neg_mean_absolute_error", "l1", "mae", "MAE"),
    "poisson": ("neg_mean_absolute_error", "l1", "mae", None),
}
# The first that suits a task is its default.
METRICS = {
    "log_loss": Metric("log loss", CLASSES, _log_loss),
    "auc": Metric("AUC", CLASSES, _one_less_auc, higher_is_better=True, names=_AUC),
    "accuracy": Metric("accuracy", CLASSES, _error_rate, higher_is_better=True, names=_ACCURACY),
    "deviance": Metric("Poisson deviance", ("poisson",), _deviance),
    "rmse": Metric("RMSE", NUMBERS, _rmse, names=_RMSE),
    "mae": Metric("MAE", NUMBERS, _mae, names=_MAE),
}
OTHER_NAMES = {"logloss": "log_loss", "roc_auc": "auc", "poisson": "deviance", "poisson_deviance": "deviance"}


def choose_metric(name: str, task: str) -> Metric:
    suitable = [key for key, metric in METRICS.items() if task in metric.tasks]
    key = name.lower().replace("-", "_").replace(" ", "_")
    key = suitable[0] if key == "auto" else OTHER_NAMES.get(key, key)
    if key not in suitable:
        raise ValueError(
            f"The metric {name!r} does not suit this task, which is {task}. Choose {' or '.join(suitable)}"
            + (", or set --task." if key in METRICS else ".")
        )
    return METRICS[key]

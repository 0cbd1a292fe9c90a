"""The log loss, for two classes and for more."""

import numpy as np
from scipy import special

from screening_plugins.losses._loss import (
    MIN_CURVATURE,
    MIN_SHARE,
    NO_XGBOOST_PARAMETER,
    Derivatives,
    HostNames,
    Loss,
)


class Logistic(Loss):
    """Targets lie in [0, 1]. `parameter` is the sigmoid's slope."""

    name, code, is_log_loss = "logistic", 1, True
    hosts = HostNames(
        xgboost=("binary:logistic", *NO_XGBOOST_PARAMETER),
        lightgbm=("binary sigmoid:1", None),
        catboost=("Logloss", None),
    )
    max_step, starts_from_mean, n_classes = 1.0, True, 2

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        logits = self.parameter * margins[0]
        return (
            y * np.maximum(-logits, 0) + (1 - y) * np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        )

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        p = self.inverse_link(margins)
        return self.parameter * (p - y), self.parameter**2 * np.maximum(p * (1 - p), MIN_CURVATURE)

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return special.expit(self.parameter * margins)

    def margins_of(self, predictions: np.ndarray) -> np.ndarray:
        return special.logit(predictions.clip(MIN_SHARE, 1 - MIN_SHARE)) / self.parameter

    def check_targets(self, y: np.ndarray) -> None:
        if y.min() < 0 or y.max() > 1:
            raise ValueError(f"The logistic loss needs y in [0, 1], but y spans {y.min()} to {y.max()}.")

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return self.margins_of(super()._constant(y, weights))


class Softmax(Loss):
    """Targets are class numbers below `n_outputs`."""

    name, code, is_log_loss = "softmax", 2, True
    hosts = HostNames(
        xgboost=("multi:softprob", "softmax_multiclass_param", "num_class"),
        lightgbm=("multiclass num_class:{n_outputs}", None),
        catboost=("MultiClass", None),
    )
    max_step, couples_outputs = 1.0, True

    @property
    def n_classes(self) -> int:
        return self.n_outputs

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return special.logsumexp(margins, axis=0) - margins[y.astype(np.intp), np.arange(len(y))]

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        p = self.inverse_link(margins)
        return p - (np.arange(self.n_outputs)[:, None] == y), np.maximum(p * (1 - p), MIN_CURVATURE)

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(gradients), MIN_CURVATURE)

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return special.softmax(margins, axis=0)

    def margins_of(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(predictions.clip(np.finfo(float).tiny))

    def check_targets(self, y: np.ndarray) -> None:
        if not np.isin(y, np.arange(self.n_outputs)).all():
            raise ValueError(f"The softmax loss needs whole class numbers from 0 to {self.n_outputs - 1}.")

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        totals = np.bincount(y.astype(np.intp), weights, self.n_outputs)
        logs = np.log(np.maximum(totals / totals.sum(), MIN_SHARE))
        return logs - logs.mean()

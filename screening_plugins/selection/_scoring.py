"""`scoring=`: a scikit-learn scorer, applied to held-out margins."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

from screening_plugins.losses import Loss
from screening_plugins.losses._outputs import HostMargins


def check_scoring(scoring: Any) -> Any:
    """The scorer that the argument names."""
    if not isinstance(scoring, str) and not callable(scoring):
        raise TypeError(f"scoring must be one scikit-learn scorer, its name, or None, not {scoring!r}.")
    is_metric = getattr(scoring, "__module__", "").startswith("sklearn.metrics") and hasattr(
        scoring, "__name__"
    )
    if is_metric:
        raise TypeError(f"scoring is the metric {scoring.__name__}. Pass make_scorer({scoring.__name__}).")
    return get_scorer(scoring)


class Scorer:
    """For classes, y counts from 0, and margins are log-odds or feed a softmax.

    `class_weight` is taken out of the weights again: it steers the fit, and is no part of the score.
    """

    def __init__(
        self,
        scoring: Any,
        link: Loss,
        classes: np.ndarray | None = None,
        class_weight: Mapping[Any, float] | None = None,
    ) -> None:
        self._scoring, self._scorer, self._classes = scoring, check_scoring(scoring), classes
        self._model = _Regressor(link) if classes is None else _Classifier(classes)
        self._class_weight = None
        if classes is not None and class_weight:
            self._class_weight = np.array([class_weight.get(label, 1) or 1 for label in classes.tolist()])
        parameters = signature(getattr(self._scorer, "_score_func", self._scorer)).parameters.values()
        self._takes_weights = any(
            one.name == "sample_weight" or one.kind == one.VAR_KEYWORD for one in parameters
        )

    def __call__(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Higher is better."""
        if self._classes is not None:
            codes = y.astype(np.intp)
            y = self._classes[codes]
            if weights is not None and self._class_weight is not None:
                weights = weights / self._class_weight[codes]
            if self._scoring == "roc_auc" and len(margins) == 1:
                return _auc(margins[0], codes, weights)
        if weights is not None and not self._takes_weights:
            rows = self._repeated_rows(weights)
            margins, y, weights = margins[:, rows], y[rows], None
        try:
            return self._score(self._model, margins, y, weights)
        except (ValueError, AttributeError) as error:
            # Metrics of probabilities refuse a class that is too rare to have a held-out row.
            if self._classes is not None and 1 < (seen := np.isin(self._classes, y)).sum() < len(seen):
                margins = margins[seen] if seen.sum() > 2 else np.diff(margins[seen], axis=0)
                with suppress(ValueError, AttributeError):
                    return self._score(_Classifier(self._classes[seen]), margins, y, weights)
            raise ValueError(f"scoring={self._scoring!r} cannot score this model: {error}") from error

    def _score(self, model: Any, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        options = {} if weights is None else {"sample_weight": weights}
        with (
            config_context(enable_metadata_routing=False, skip_parameter_validation=True),
            # The first rounds predict one class, and so have no precision.
            warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning),
        ):
            return float(self._scorer(model, _Margins(margins), y, **options))

    def _repeated_rows(self, weights: np.ndarray) -> np.ndarray:
        """A row that stands for its copies has their number as its weight."""
        if not np.allclose(weights, counts := weights.round()) or counts.mean() > 1000:
            raise ValueError(
                f"scoring={self._scoring!r} takes no sample_weight, but the rows have weights. Give it that "
                "argument, or fit without weights."
            )
        return np.repeat(np.arange(len(weights)), counts.astype(np.intp))


def _auc(margins: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> float:
    """scikit-learn's own takes longer to check its input than the pilots take to grow their trees."""
    ranks, weight = np.unique(margins, return_inverse=True)[1], 1 if weights is None else weights
    negatives, positives = (np.bincount(ranks, weight * (codes == code)) for code in (0, 1))
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan


class _Margins(HostMargins):
    """What a scorer gets as X."""

    def __len__(self) -> int:
        return self.margins.shape[1]

    def __getitem__(self, key: Any) -> Any:
        raise ValueError("its X can only be passed to the model's prediction methods, and has no columns.")


class _Regressor(RegressorMixin, BaseEstimator):
    def __init__(self, link: Loss) -> None:
        self.link = link

    def predict(self, X: _Margins) -> np.ndarray:
        return X.predictions(self.link)


class _Classifier(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: _Margins) -> np.ndarray:
        return X.likeliest(self.classes_)

    def predict_proba(self, X: _Margins) -> np.ndarray:
        return X.probabilities()

    def decision_function(self, X: _Margins) -> np.ndarray:
        return X.decisions()

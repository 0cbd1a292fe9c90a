"""`scoring=` inside a host, whose objective tells what its margins mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from screening_plugins.data._splits import Fold
from screening_plugins.hosts._engine import HostEngine
from screening_plugins.hosts._settings import refuse
from screening_plugins.losses import SquaredError, Stacked
from screening_plugins.selection._scoring import Scorer


class HeldOutScore:
    """Of all folds' held-out margins, end to end, over all workers."""

    def __init__(self, scoring: Any, engine: HostEngine, folds: Sequence[Fold]) -> None:
        data, self._cluster, self._settings = engine.data, engine.cluster, engine.settings
        setting, way_out = f"scoring={scoring!r}", "Leave scoring out, and it stops on the objective"
        if data.queries is not None or self._settings.task == "survival":
            reason = "a scikit-learn scorer knows neither queries nor censoring"
            raise refuse(f"{setting} in ranking or survival analysis", reason, way_out)
        if not self._cluster.can_gather:
            raise refuse(f"{setting} on several workers", "LightGBM cannot gather their rows", way_out)
        rows = np.concatenate([np.zeros(0, int), *(fold.held_out for fold in folds)])
        labels = self._cluster.gather(data.labels[:, rows]).astype(float)
        weights = self._cluster.gather(np.ones(len(rows)) if data.weights is None else data.weights[rows])
        self._weights = None if (weights == 1).all() else weights.astype(float)
        self._y, n_outputs = labels[0] if len(labels) == 1 else labels.T, data.n_outputs

        stack = Stacked(stack=(SquaredError(),) * n_outputs, shares=(1.0,) * n_outputs)
        self._scorer = Scorer(scoring, stack if n_outputs > 1 else SquaredError())
        task, classes = self._settings.task, np.arange(max(n_outputs, 2))
        if task == "classes" and n_outputs == 1 and not ((labels >= 0) & (labels <= 1)).all():
            self._y = (self._y > 0) * 1.0  # as LightGBM reads them
        self._has_classes = False
        if len(labels) == 1 and np.isin(self._y, classes).all():
            # A custom objective, or a regressor of probabilities, is a classifier if the scorer needs one.
            is_either = engine.custom_objective or task == "probabilities"
            self._has_classes = task == "classes" or (is_either and not self._can_score(n_outputs))
        if self._has_classes:
            self._scorer = Scorer(scoring, SquaredError(), classes)

    def __call__(self, margins: np.ndarray) -> float:
        margins = self._cluster.gather(margins)
        return self._score(margins) if np.isfinite(margins).all() else np.nan

    def _score(self, margins: np.ndarray) -> float:
        loss = self._settings.loss
        if not self._has_classes:
            margins = self._settings.predict(margins)
        elif loss is not None and not loss.couples_outputs:
            margins = margins * loss.parameter
            # One class against the rest: the probabilities are scaled to add up to one.
            margins = special.log_expit(margins) if len(margins) > 1 else margins
        return self._scorer(margins, self._y, self._weights)

    def _can_score(self, n_outputs: int) -> bool:
        try:
            self._score(np.tile(np.linspace(0.1, 0.9, len(self._y)), (n_outputs, 1)))
        except ValueError:
            return False
        return True

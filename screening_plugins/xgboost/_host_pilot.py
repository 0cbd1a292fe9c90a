"""A pilot in which XGBoost computes the gradients. The rows that it must not see have no weight."""

import math
from typing import Any

import numpy as np
import xgboost

from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._engine import WorkerData
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._rows import CustomObjective, HeldOutLoss, Objective, host_shaped
from screening_plugins.hosts._screener import Screener
from screening_plugins.hosts._settings import Access
from screening_plugins.xgboost._format import SavedModel
from screening_plugins.xgboost._host import configure, lend
from screening_plugins.xgboost._run import Start, XGBoostRun, XGBoostTreeRun
from screening_plugins.xgboost._settings import XGBoostSettings


class XGBoostPilot:
    """`objective` is None where only the host knows the loss."""

    def __init__(
        self,
        start: Start,
        screener: Screener,
        data: WorkerData,
        objective: Objective | None,
        cluster: Cluster,
        trains: np.ndarray,
        held_out: np.ndarray,
    ) -> None:
        self._matrix, self._objective, self._rows = start.matrix, objective, held_out
        self._n_outputs, self._has_grown, self._weights = data.n_outputs, False, None
        if screener.stride != 1:
            rate, updater = start.settings.learning_rate * screener.stride, start.settings.named_updater
            booster = configure(start.booster.copy(), updater, eta=rate, learning_rate=rate)
            start = start._replace(booster=booster, settings=XGBoostSettings(booster))
        self._margins = np.full((data.n_outputs, len(held_out)), np.nan)
        if isinstance(objective, CustomObjective):

            def masked(margins: np.ndarray, _: Any) -> Any:
                derivatives = objective.derivatives(margins.reshape(len(trains), data.n_outputs).T) * trains
                return tuple(map(host_shaped, derivatives))

            start = start._replace(objective=masked)
        else:
            self._weights = _by_query(trains * (1.0 if data.weights is None else data.weights), data.queries)
        self._run = (XGBoostTreeRun if screener.access == Access.TREES else XGBoostRun)(start, screener)
        self._run.counts_splits = False
        self._judge = (
            DefaultMetric(start, data, held_out)
            if objective is None
            else HeldOutLoss(objective, held_out, data.weights, cluster)
        )

    def grow(self) -> Round:
        self._has_grown = True
        with lend(self._matrix, weight=self._weights):
            return self._run.grow()

    def held_out_margins(self) -> np.ndarray:
        return self._margins

    def held_out_loss(self) -> float:
        if not self._has_grown:
            return math.inf
        with lend(self._matrix):
            margins = self._run.margins(self._matrix).reshape(-1, self._n_outputs).T
        self._margins, gradients = margins[:, self._rows].astype(float), None
        if isinstance(self._objective, CustomObjective):
            gradients = self._objective.derivatives(margins)[0][:, self._rows]
        return self._judge.loss(self._margins, gradients)


class DefaultMetric:
    """The objective's own metric, on a featureless matrix of the held-out rows; for a score, 1 minus it."""

    def __init__(self, start: Start, data: WorkerData, rows: np.ndarray) -> None:
        fields: dict[str, Any] = {"label": data.labels[:, rows].T}
        for name in "label_lower_bound", "label_upper_bound":
            fields[name] = values[rows] if len(values := start.matrix.get_float_info(name)) else None
        queries = None if data.queries is None else data.queries[rows]
        weights = None if data.weights is None else _by_query(data.weights[rows], queries)
        self._matrix = xgboost.DMatrix(
            np.zeros((len(rows), 1)), weight=weights, qid=queries, nthread=1, **fields
        )
        parameters = start.settings.objective_parameters | {"nthread": start.settings.general["nthread"]}
        self._booster = xgboost.Booster(parameters, [self._matrix])
        # Without trees, a booster's predictions follow the base margin.
        self._booster.update(self._matrix, 0)
        self._booster.load_model(SavedModel(self._booster).write([]))
        self._booster.set_param(parameters)

    def loss(self, margins: np.ndarray, gradients: None = None) -> float:
        self._matrix.set_base_margin(margins.T)
        name, _, value = self._booster.eval(self._matrix, "rows").rpartition("rows-")[2].rpartition(":")
        return 1 - float(value) if name.startswith(("ndcg", "map@", "pre")) or name == "map" else float(value)


def _by_query(weights: np.ndarray, queries: np.ndarray | None) -> np.ndarray:
    """With queries, XGBoost wants one weight for each."""
    return weights if queries is None else weights[np.diff(queries, prepend=-1) != 0]

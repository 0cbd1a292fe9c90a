"""A pilot in which LightGBM computes the gradients, on subsets of the binned rows."""

import math
from typing import Any

import lightgbm
import numpy as np

from screening_plugins.hosts._engine import HostEngine
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._rows import CustomObjective, HeldOutLoss, Objective, host_shaped
from screening_plugins.hosts._screener import Screener
from screening_plugins.hosts._settings import Access
from screening_plugins.lightgbm._host import Host, new_booster, subset
from screening_plugins.lightgbm._run import LightGBMPlainRun, LightGBMTreeRun


class LightGBMPilot:
    """`objective` is None where only the host knows the loss. Its default metric then stands in."""

    def __init__(
        self,
        params: dict[str, Any],
        dataset: lightgbm.Dataset,
        engine: HostEngine,
        screener: Screener,
        objective: Objective | None,
        train: np.ndarray,
        held_out: np.ndarray,
    ) -> None:
        settings: Any = engine.settings
        data, self._cluster = engine.data, engine.cluster
        self._settings, self._objective, self._has_grown = settings, objective, False
        self._share = len(held_out) / self._cluster.place(len(held_out))[1]
        metric = settings["objective"] if objective is None else "None"
        rate = settings.learning_rate * screener.stride
        booster = new_booster(params, subset(dataset, train), metric=metric, learning_rate=rate)
        booster.add_valid(subset(dataset, held_out), "held out")
        self._host, self._shapes = Host(booster), [(data.n_outputs, len(rows)) for rows in (train, held_out)]
        self._judge = (
            None if objective is None else HeldOutLoss(objective, held_out, data.weights, self._cluster)
        )

        on_subset = None
        if isinstance(objective, CustomObjective):
            # The user's function expects all the rows, in their places.
            self._margins = margins = np.zeros((data.n_outputs, dataset.num_data()))

            def on_subset(scores: np.ndarray, _: Any) -> Any:
                margins[:, train] = scores.T
                return tuple(map(host_shaped, objective.derivatives(margins)[..., train]))

        run = LightGBMTreeRun if screener.access == Access.TREES else LightGBMPlainRun
        self._run = run(booster, settings, screener, on_subset)

    def grow(self) -> Round:
        self._has_grown = True
        return self._run.grow()

    def held_out_margins(self) -> np.ndarray:
        if not self._has_grown:
            return np.full(self._shapes[1], np.nan)
        return self._settings.margins_of(self._host.read_scores(self._shapes, 1)[0])

    def held_out_loss(self) -> float:
        if not self._has_grown:
            return math.inf
        if self._judge is None:
            results = self._run.evaluate(1, "held out", None)
            loss = np.mean([1 - result[2] if result[3] else result[2] for result in results])
            return float(self._cluster.total(np.array([loss * self._share]))[0])
        margins, gradients = self.held_out_margins(), None
        if isinstance(self._objective, CustomObjective):
            self._margins[:, self._judge.rows] = margins
            gradients = self._objective.derivatives(self._margins)[0][:, self._judge.rows]
        return self._judge.loss(margins, gradients)

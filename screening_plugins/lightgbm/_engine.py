"""A LightGBM booster and its training set, as an engine for pilots and for the user's model."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._engine import PROBE_L2, HostPilot, Recipe, WorkerData
from screening_plugins.hosts._rows import CustomObjective, Objective, TrainingRows
from screening_plugins.hosts._screener import Screener
from screening_plugins.hosts._settings import Access
from screening_plugins.lightgbm import _run
from screening_plugins.lightgbm._gradient_run import LightGBMGradientRun, LightGBMGrower
from screening_plugins.lightgbm._host import (
    Host,
    Network,
    names_of,
    new_booster,
    read_bins,
    subset,
    verbosity,
)
from screening_plugins.lightgbm._host_pilot import LightGBMPilot
from screening_plugins.lightgbm._settings import LightGBMSettings

UNCONSTRAINED = {"min_data_in_leaf": 1, "min_data_per_group": 1, "cat_smooth": 0.1, "lambda_l2": PROBE_L2}


class LightGBMEngine:
    def __init__(
        self, booster: lightgbm.Booster, settings: LightGBMSettings, objective: _run.Objective | None
    ) -> None:
        self._booster, self.settings, self._function = booster, settings, objective
        self._params, self._train_set = dict(booster.params), booster.train_set
        self.custom_objective, n_workers = objective is not None, int(settings["num_machines"])
        self.cluster = Network(n_workers) if n_workers > 1 else Cluster()
        # Only the booster that grew a tree can apply it to a dataset.
        self.can_replay = not booster.valid_sets

    def quietly(self) -> AbstractContextManager[object]:
        return verbosity("-1", self.settings["verbosity"])

    @cached_property
    def data(self) -> WorkerData:
        dataset = self._train_set
        labels, weights, bounds = map(dataset.get_field, ("label", "weight", "group"))
        queries = None if bounds is None else np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        n_outputs = self._booster.num_model_per_iteration()
        return WorkerData(np.asarray(labels)[None], weights, queries, n_outputs, count_bins(dataset))

    def unset(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The scikit-learn classes always pass `subsample`, so for that the default counts as unset."""
        is_open = {
            "subsample": self.settings.subsample == 1,
            "extra_trees": not names_of("extra_trees") & self._params.keys(),
        }
        return {name: value for name, value in parameters.items() if is_open.get(name)}

    def start_run(self, recipes: Sequence[Recipe]) -> _run.LightGBMRun:
        screener = recipes[0].screener
        # With nothing to split on there is nothing to screen, and LightGBM fails on any change of parameters.
        if screener.access == Access.ROWS and self.data.bin_counts.any():
            with self.quietly():
                growers = [self._grower(recipe, _run.datasets(self._booster)) for recipe in recipes]
            return LightGBMGradientRun(self._booster, self.settings, screener, growers, self._bias(screener))
        run = _run.LightGBMPlainRun if screener.access == Access.NONE else _run.LightGBMTreeRun
        return run(self._booster, self.settings, screener, self._function)

    def start_pilot(self, recipe: Recipe, held_out: np.ndarray) -> HostPilot:
        if recipe.screener.access == Access.ROWS:
            return self._grower(recipe, [self._train_set], held_out)
        assert recipe.owners is not None
        objective = self._objective if self.custom_objective or self.settings.loss is not None else None
        rows = np.flatnonzero(recipe.owners >= 0), held_out
        return LightGBMPilot(self._params, self._train_set, self, recipe.screener, objective, *rows)

    def read_cells(self, rows: np.ndarray, most_cells: int) -> sparse.csr_array | None:
        if len(rows) * len(self.data.bin_counts) > most_cells:
            return None
        return sparse.csr_array(read_bins(subset(self._train_set, rows)))

    def start_probe(self, n_leaves: int) -> Callable[[np.ndarray], np.ndarray]:
        params = UNCONSTRAINED | {"num_threads": self.settings["num_threads"], "force_col_wise": True}
        if self.cluster.n_workers > 1:
            params |= {"num_machines": self.cluster.n_workers, "tree_learner": "data"}
        changes = {"objective": "none", "num_class": self.data.n_outputs, "num_leaves": n_leaves}
        booster = new_booster(params, self._train_set, **changes)

        def grow(derivatives: np.ndarray) -> np.ndarray:
            (host := Host(booster)).grow(derivatives)
            return host.read_scores([derivatives.shape[1:]])[0]

        return grow

    def _grower(
        self, recipe: Recipe, datasets: list[lightgbm.Dataset], held_out: np.ndarray | None = None
    ) -> LightGBMGrower:
        data, settings, bias = self.data, self.settings, self._bias(recipe.screener)
        margins = self._margins if bias is None else self._margins + bias[:, None]
        rows = TrainingRows(
            margins, self._objective, data.weights, settings.n_threads, self.cluster, recipe.owners, held_out
        )
        return LightGBMGrower(self._params, settings, datasets, data.bin_counts, rows, recipe)

    @cached_property
    def _objective(self) -> Objective:
        function, train_set = self._function, self._train_set
        if function is None:
            return self.settings.built_in_objective(self.data.labels[0], self.data.weights)

        def derivatives(margins: np.ndarray) -> tuple[Any, Any]:
            first, second = function(margins.copy(order="F"), train_set)
            if np.size(first) != margins.size or np.size(second) != margins.size:
                return first, second
            # LightGBM reads flat derivatives class by class.
            return np.reshape(first, margins.shape, order="F"), np.reshape(second, margins.shape, order="F")

        return CustomObjective(derivatives)

    @property
    def _margins(self) -> np.ndarray:
        """Before the first round. The host keeps an earlier model's predictions in `init_score`."""
        shape = (self.data.n_outputs, self._train_set.num_data())
        given = self._train_set.get_field("init_score")
        return np.zeros(shape) if given is None else np.reshape(np.transpose(given), shape)

    def _bias(self, screener: Screener) -> np.ndarray | None:
        return self._base_scores if screener.learns or not self.custom_objective else None

    @cached_property
    def _base_scores(self) -> np.ndarray | None:
        """What goes into the first round's trees."""
        if self._train_set.get_field("init_score") is not None or self.settings["boost_from_average"] != "1":
            return None
        if not isinstance(self._objective, CustomObjective):
            return self.settings.base_scores(self.data.labels[0], self.data.weights)
        is_limited = self.settings.max_delta_step < math.inf
        return None if is_limited else self._objective.intercept(self._margins, self.cluster)


def count_bins(dataset: lightgbm.Dataset) -> np.ndarray:
    """For each feature; 0 for one that the host will never split on."""
    return np.array([dataset.feature_num_bin(feature) for feature in range(dataset.num_feature())])

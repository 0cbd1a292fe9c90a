"""An XGBoost booster and its training matrix, as an engine for pilots and for the user's model."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import xgboost
from scipy import sparse
from xgboost import collective

from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._engine import PROBE_L2, HostPilot, Recipe, WorkerData
from screening_plugins.hosts._rows import BuiltInObjective, CustomObjective, Objective, TrainingRows
from screening_plugins.hosts._settings import Access
from screening_plugins.xgboost import _run
from screening_plugins.xgboost._bins import GPUBins
from screening_plugins.xgboost._format import SavedModel
from screening_plugins.xgboost._gradient_run import XGBoostGradientRun, XGBoostGrower
from screening_plugins.xgboost._host import boost, configure, copy_of, lend, load, predict_margins
from screening_plugins.xgboost._host_pilot import XGBoostPilot
from screening_plugins.xgboost._settings import XGBoostSettings

FEWEST_MARGINS_ON_GPU = 100_000  # fewer do not repay loading torch


def _flat(margins: np.ndarray, _: xgboost.DMatrix) -> tuple[np.ndarray, np.ndarray]:
    """An objective that leaves nothing to learn."""
    return margins * 0, margins * 0 + 1


class Collective(Cluster):
    """The workers of a fit on Dask or Spark."""

    def __init__(self) -> None:
        self.rank, self.n_workers = collective.get_rank(), collective.get_world_size()

    def total(self, values: np.ndarray) -> np.ndarray:
        return collective.allreduce(values, collective.Op.SUM).reshape(values.shape)


class XGBoostEngine:
    can_replay = True

    def __init__(
        self,
        booster: xgboost.Booster,
        settings: XGBoostSettings,
        matrix: xgboost.DMatrix,
        objective: _run.Objective | None,
        given: Set[str] = frozenset(),
    ) -> None:
        self._given = given  # the names of the user's parameters
        self.settings, self.custom_objective = settings, objective is not None
        self.cluster = Collective() if collective.is_distributed() else Cluster()
        # The user's booster goes on taking changes of parameters.
        self._start = _run.Start(copy_of(booster, settings.named_updater), settings, matrix, objective)

    def quietly(self) -> AbstractContextManager[object]:
        return nullcontext()

    @cached_property
    def data(self) -> WorkerData:
        matrix, n_rows = self._start.matrix, self._start.matrix.num_row()
        n_outputs = XGBoostSettings(self._rehearsed).n_outputs
        with lend(matrix):
            weights, bounds = np.array(matrix.get_weight()), matrix.get_uint_info("group_ptr")
        # Survival has only bounds, and a custom objective may need no labels.
        given = matrix.get_label(), matrix.get_float_info("label_lower_bound"), np.zeros(n_rows)
        labels = next(values.ravel() for values in given if len(values) >= n_rows)
        n_targets = self.cluster.place(len(labels))[1] // self.cluster.place(n_rows)[1]
        queries = None
        if self.cluster.place(len(bounds) > 1)[1]:
            queries = np.repeat(np.arange(max(len(bounds) - 1, 0)), np.diff(bounds))
            weights = weights[queries] if len(weights) == len(bounds) - 1 else weights
        row_weights = weights if len(weights) == n_rows > 0 else None
        return WorkerData(
            labels.reshape(n_rows, n_targets).T, row_weights, queries, n_outputs, self._count_bins()
        )

    def unset(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Only shares are ever chosen, and the exact method samples no columns by node."""
        known = {"subsample", "colsample_bynode"} if self.settings.uses_bins else {"subsample"}
        names = (known - self._given) & parameters.keys()
        return {name: parameters[name] for name in names if float(self.settings.tree[name]) == 1}

    def start_run(self, recipes: Sequence[Recipe]) -> _run.XGBoostRun:
        screener = recipes[0].screener
        if screener.access < Access.ROWS:
            run = _run.XGBoostTreeRun if screener.access == Access.TREES else _run.XGBoostRun
            return run(self._start, screener)
        growers, bias = list(map(self._grower, recipes)), self._intercept if screener.learns else None
        return XGBoostGradientRun(self._start, screener, self._model, growers, bias, self._objective_under)

    def start_pilot(self, recipe: Recipe, held_out: np.ndarray) -> HostPilot:
        if recipe.screener.access == Access.ROWS:
            return self._grower(recipe, held_out)
        assert recipe.owners is not None
        is_known = self.custom_objective or self.settings.loss is not None
        objective = self._objective_under(self.settings) if is_known else None
        return XGBoostPilot(
            self._start, recipe.screener, self.data, objective, self.cluster, recipe.owners >= 0, held_out
        )

    def read_cells(self, rows: np.ndarray, most_cells: int) -> sparse.csr_array | None:
        matrix = self._start.matrix
        if not len(rows):
            return sparse.csr_array((0, matrix.num_col()))
        if matrix.num_nonmissing() <= most_cells:
            return matrix.get_data()[rows]
        are_few = len(rows) * matrix.num_col() <= most_cells
        bins = self._gpu_bins if are_few and not self.settings.obstacles(self.custom_objective) else None
        return None if bins is None else bins.read_cells(rows)

    def start_probe(self, n_leaves: int) -> Callable[[np.ndarray], np.ndarray]:
        settings, matrix = self.settings, self._start.matrix
        parameters = {name: settings.general[name] for name in ("device", "nthread")} | {
            "tree_method": "approx" if settings.sketches else "hist",
            "max_bin": settings.tree["max_bin"],
            "grow_policy": "lossguide",
            "max_depth": 0,
            "max_leaves": n_leaves,
            "num_target": self.data.n_outputs,
            "lambda": PROBE_L2,
            "base_score": 0,
        }
        booster = xgboost.Booster(parameters, [matrix])
        with lend(matrix):
            booster.update(matrix, 0, _flat)  # applies the device, and makes the cache that `boost` needs

        def grow(derivatives: np.ndarray) -> np.ndarray:
            with lend(matrix):
                boost(booster, matrix, 0, derivatives)
                return predict_margins(booster, matrix).reshape(derivatives.shape[:0:-1]).T

        return grow

    def _grower(self, recipe: Recipe, held_out: np.ndarray | None = None) -> XGBoostGrower:
        margins, bias = self._margins, self._intercept if recipe.screener.learns else None
        objective = self._objective_under(self.settings)
        rows = (TrainingRows if self._gpu is None else self._gpu.keep_rows)(
            margins if bias is None else margins + bias[:, None],
            objective,
            self.data.weights,
            self.settings.n_threads,
            self.cluster,
            recipe.owners,
            held_out,
        )
        return XGBoostGrower(self._start, self._model, rows, self._gpu_bins, recipe)

    @cached_property
    def _gpu(self) -> Any:
        """Where the rows stay, if the host grows on a GPU and the GPU extra can serve the loss."""
        device = XGBoostSettings(self._rehearsed).general["device"]  # the host falls back to the CPU
        if (
            not device.startswith("cuda")
            or self.custom_objective
            or self._margins.size < FEWEST_MARGINS_ON_GPU
        ):
            return None
        objective = self._objective_under(self.settings)
        assert isinstance(objective, BuiltInObjective)
        if objective.losses[0].scale_factor or not (find_spec("torch") and find_spec("triton")):
            return None
        from triton_backend.hosts._gpu import Gpu

        return Gpu.find(device)

    @cached_property
    def _gpu_bins(self) -> GPUBins | None:
        """Not on a cluster, whose workers must all load as many models."""
        has_fixed_bins = self.settings.uses_bins and not self.settings.sketches
        if self._gpu is None or self.cluster.n_workers > 1 or not has_fixed_bins:
            return None
        return GPUBins.read(self._start, self._model, self._gpu)

    def _objective_under(self, settings: XGBoostSettings) -> Objective:
        if self._start.objective is None:
            return settings.built_in_objective(self.data.labels, self.data.weights)
        return CustomObjective(partial(_run.call_objective, self._start.objective, self._start.matrix))

    @cached_property
    def _rehearsed(self) -> xgboost.Booster:
        """By growing a stump, the host checks the labels, estimates the base score and bins the matrix."""
        booster = configure(self._start.booster.copy(), self.settings.named_updater, max_depth=1)
        with lend(self._start.matrix):
            booster.update(self._start.matrix, 0, _flat if self.custom_objective else None)
        return booster

    @cached_property
    def _model(self) -> SavedModel:
        return SavedModel(self._rehearsed)

    @cached_property
    def _margins(self) -> np.ndarray:
        """Before the first round: from the base score or base margin, and any earlier rounds."""
        booster, _, matrix, _ = self._start
        earlier = self._model.write(SavedModel(booster).rounds() if booster.num_boosted_rounds() else [])
        with lend(matrix):
            margins = predict_margins(load(booster.copy(), earlier, self.settings.text, None), matrix)
        return np.array(margins.reshape(matrix.num_row(), self.data.n_outputs).T, np.float32, order="C")

    @cached_property
    def _intercept(self) -> np.ndarray | None:
        """Of a custom objective that starts from nothing but a constant."""
        booster, settings, matrix, _ = self._start
        has_start = booster.num_boosted_rounds() or self.cluster.place(len(matrix.get_base_margin()))[1]
        objective = self._objective_under(settings)
        if has_start or settings.max_delta_step < math.inf or not isinstance(objective, CustomObjective):
            return None
        return objective.intercept(self._margins, self.cluster)

    def _count_bins(self) -> np.ndarray:
        matrix = self._start.matrix
        if self.settings.uses_bins:
            # Each numeric feature's cuts are the edges of its bins, the outer two included.
            edges = np.diff(matrix.get_quantile_cut()[0].astype(int))
            return edges - (np.array(matrix.feature_types or "q") != "c")
        return np.full(matrix.num_col(), min(matrix.num_row(), int(self.settings.tree["max_bin"])))

"""TreeSHAP for a model's trees, by the faster of the hosts' implementations."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from screening_plugins._extras import release, require
from screening_plugins._progress import progress_bar
from screening_plugins.data import Table
from screening_plugins.features._explanation import explanation
from screening_plugins.features._export_input import ExportInput
from screening_plugins.features._protocol import Column
from screening_plugins.losses import SeveralTargets, SquaredError
from screening_plugins.trees._ensemble import Ensemble

_NODES_A_BATCH = 10**7  # nodes times rows that one thread explains in about half a second


class Explainer:
    """`model` splits on the table's columns, and on the `learned` ones after them."""

    def __init__(self, model: Ensemble, learned: Sequence[Column]) -> None:
        thresholds: dict[int, list[float]] = {}
        for condition in model.trees.conditions():
            if condition.codes is None:
                thresholds.setdefault(condition.column, []).append(condition.threshold)
        # On ranks and codes, and with plain margins of at most 1 a tree, no host rounds or refuses anything.
        self._inputs = ExportInput({column: np.unique(cuts) for column, cuts in thresholds.items()}, learned)
        self._model, n_outputs = model, len(model.base_margin)
        self._unit = np.abs(model.trees.value).max(initial=0) or 1.0
        plain = replace(
            self._inputs.trees(model),
            loss=SeveralTargets(stack=(SquaredError(),) * n_outputs, shares=(1.0,) * n_outputs),
            base_margin=np.zeros(n_outputs),
        )
        plain = replace(plain, trees=plain.trees._replace(value=model.trees.value / self._unit))
        self._uses_xgboost = _has_fast_xgboost()
        if self._uses_xgboost:
            from screening_plugins.xgboost._export import export
        else:
            require("lightgbm", "explain")
            from screening_plugins.lightgbm._export import export
        self._booster = export(plain)

    def explain(self, table: Table, n_threads: int) -> Any:
        model, matrix = self._model, self._inputs.matrix(table)
        found = np.empty((len(matrix), len(model.base_margin), matrix.shape[1] + 1))
        step = n_threads * (_NODES_A_BATCH // (len(model.trees.test) + 1) + 1)
        with progress_bar(None, len(matrix), " rows") as bar:
            for rows in (slice(first, first + step) for first in range(0, len(matrix), step)):
                found[rows] = self._contributions(matrix[rows], n_threads).reshape(found[rows].shape)
                bar.update(len(found[rows]))
        found *= self._unit
        found[..., -1] += model.base_margin
        if model.loss.levels:  # each row's quantiles are sorted
            found = np.take_along_axis(found, found.sum(axis=2, keepdims=True).argsort(axis=1), axis=1)
        outputs = model.loss.levels if model.classes is None else model.classes.tolist()
        return explanation(found, table, [column.sources for column in self._inputs.learned], outputs)

    def _contributions(self, matrix: np.ndarray, n_threads: int) -> np.ndarray:
        if not self._uses_xgboost:
            return self._booster.predict(matrix, pred_contrib=True, num_threads=n_threads)
        self._booster.set_param("nthread", n_threads)
        return self._booster.predict(
            require("xgboost").DMatrix(matrix, nthread=n_threads), pred_contribs=True
        )


def _has_fast_xgboost() -> bool:
    """From 3.3 it has Quadrature-TreeSHAP. Before that, LightGBM's TreeSHAP is the faster."""
    with suppress(ImportError):
        return release(require("xgboost").__version__) >= (3, 3)
    return False

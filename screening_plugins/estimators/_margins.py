"""A fitted model's margins, shaped (n_outputs, n_rows), on rows that were read by its schema."""

from __future__ import annotations

from typing import Any

import numpy as np

from screening_plugins.boosting._devices import engine_beside
from screening_plugins.boosting.engines import _c_predict
from screening_plugins.data import Table, _targets
from screening_plugins.data._dataset import Dataset
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.features._category_encoding import with_encodings
from screening_plugins.losses import Loss

_FEW_ROWS = 8


def margins_of(fitted: Fitted, table: Table, n_jobs: int | None, n_rounds: int | None = None) -> np.ndarray:
    """Rows are predicted where they lie, whatever device the fit used."""
    forest = fitted.forest if n_rounds is None else fitted.forest.head(n_rounds)
    if table.device is not None:
        return engine_beside(table).predict(forest, fitted.features(table))
    is_few = table.n_rows <= _FEW_ROWS and not fitted.copies
    features = with_encodings(table, fitted.columns) if is_few and fitted.columns else None
    return _c_predict.predict(forest, features or fitted.features(table), n_jobs)


def margins_with_offsets(fitted: Fitted, data: Dataset, n_jobs: int | None) -> np.ndarray:
    return data.with_offsets(margins_of(fitted, data.table, n_jobs))


def read_offsets(offset: Any, n_rows: int, loss: Loss) -> np.ndarray | None:
    """Shaped like the margins. The levels of one target share one offset."""
    offsets = _targets.read_offsets(offset, n_rows, 1 if loss.levels else loss.n_outputs)
    if offsets is None or len(offsets) == loss.n_outputs:
        return offsets
    return offsets.repeat(loss.n_outputs, axis=0)

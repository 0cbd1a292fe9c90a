"""Wrappers for the C copies of the losses."""

from typing import Any

import numpy as np

from screening_plugins.native._binding import lib
from screening_plugins.native._common import Record, pointer, struct


def loss_struct(loss: Record) -> Any:
    return struct("sp_loss", loss, scale=0.0)


def gradients(
    loss: Record, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`loss.gradients`, for float64 arrays."""
    n_rows = len(y)
    first, second = np.empty((2, loss.n_outputs, n_rows))
    rows, fields = map(pointer, (y, weights, first, second)), loss_struct(loss)
    if loss.scale_factor:
        fields.scale = loss.residual_scale(margins, y, weights)
    lib.sp_gradients(fields, n_rows, pointer(margins), n_rows, *rows, n_rows)
    return first, second


class Queries:
    """A ranking problem, for LambdaRank and NDCG."""

    def __init__(self, table: Record) -> None:
        self._table, most_rows = table, len(table.discounts)
        self.struct = struct("sp_queries", table, n_queries=len(table.ideals), most_rows=most_rows)
        self._scratch = np.empty(most_rows * lib.SP_RANK_SCRATCH_PER_ROW)

    def mean_loss(self, margins: np.ndarray) -> float:
        losses = np.empty(len(self._table.ideals))
        lib.sp_rank_losses(self.struct, pointer(margins), pointer(losses), pointer(self._scratch))
        return float(losses @ self._table.weights / self._table.weights.sum())

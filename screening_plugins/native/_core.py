"""Wrappers for the C copies of the losses and the screening rules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import pointer

if TYPE_CHECKING:
    from screening_plugins.losses import Loss
    from screening_plugins.losses._ranking import QueryTable
    from screening_plugins.screening._rules import Proposal, Rule
    from screening_plugins.trees._tree import Tree


def loss_struct(loss: Loss) -> Any:
    fields = loss.code, loss.n_outputs, loss.parameter, loss.hessian_scale, loss.bounded
    return ffi.new("sp_loss *", (*fields, loss.most_scale, loss.scale_factor))


def rule_struct(rule: Rule) -> Any:
    return ffi.new("sp_rule *", vars(rule))


def gradients(
    loss: Loss, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`loss.gradients`, for float64 arrays."""
    n_rows = len(y)
    first, second = np.empty((2, loss.n_outputs, n_rows))
    rows, struct = map(pointer, (y, weights, first, second)), loss_struct(loss)
    if loss.scale_factor:
        struct.scale = loss.residual_scale(margins, y, weights)
    lib.sp_gradients(struct, n_rows, pointer(margins), n_rows, *rows, n_rows)
    return first, second


class Queries:
    """A ranking problem, for LambdaRank and NDCG."""

    def __init__(self, table: QueryTable) -> None:
        self._table, most_rows = table, len(table.discounts)
        arrays = (
            table.starts,
            table.order,
            table.gains,
            table.weights,
            table.discounts,
            table.ideals,
            table.top_ideals,
        )
        self.struct = ffi.new(
            "sp_queries *",
            (len(table.ideals), most_rows, table.cutoff, table.n_leaders, *map(pointer, arrays)),
        )
        self._scratch = np.empty(most_rows * lib.SP_RANK_SCRATCH_PER_ROW)

    def mean_loss(self, margins: np.ndarray) -> float:
        losses = np.empty(len(self._table.ideals))
        lib.sp_rank_losses(self.struct, pointer(margins), pointer(losses), pointer(self._scratch))
        return float(losses @ self._table.weights / self._table.weights.sum())


def sum_up(tree: Tree, sums: np.ndarray) -> None:
    """`tree.sum_up` of a proposal's sums, in place."""
    lib.sp_sum_up(len(tree), pointer(tree.left), pointer(tree.right), pointer(sums))


def screen(rule: Rule, proposal: Proposal, learning_rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of the specification's `Verdict`."""
    tree, n_nodes = proposal.tree, len(proposal.tree)
    grown = ffi.new("sp_proposal *", (n_nodes, *map(pointer, (tree.left, tree.right, *proposal[1:]))))
    verdict = np.empty(n_nodes, bool), np.empty(n_nodes), np.empty(n_nodes)
    results = ffi.new("sp_verdict *", tuple(map(pointer, verdict)))
    scratch = np.empty(n_nodes * lib.SP_SCRATCH_PER_NODE)
    lib.sp_screen(rule_struct(rule), grown, learning_rate, results, pointer(scratch))
    return verdict

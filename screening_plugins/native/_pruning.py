"""The wrapper for pruning's measure of a subtree."""

import numpy as np

from screening_plugins.native._binding import lib
from screening_plugins.native._common import Record, pointer, struct


def subtree_worth(trees: Record, oblivious: bool) -> np.ndarray:
    worth = np.empty(len(trees.left))
    lib.sp_subtree_worth(
        struct("sp_trees", trees), len(trees), pointer(trees.hessian), oblivious, pointer(worth)
    )
    return worth

"""What the rounds leave on the device, as the arrays of a `Batch`."""

import numpy as np

from screening_plugins.boosting.engines._protocol import Batch, divergence_error
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Trees
from screening_plugins.trees._tree import LEAF
from triton_backend.runtime import _layout as layout


def read_batch(
    results: np.ndarray, figures: np.ndarray, losses: np.ndarray, categorical: np.ndarray
) -> Batch:
    """The first three have a row for each round."""
    totals = figures.sum(axis=1).T
    if totals[layout.DIVERGED].any():
        raise divergence_error()
    trees = read_trees(results.reshape(-1, *results.shape[2:]), categorical)
    return Batch(
        trees,
        proposed=totals[layout.PROPOSED],
        kept=(np.diff(trees.offsets) // 2).reshape(len(results), -1).sum(axis=1),
        accept_rate=totals[layout.PASSING] / np.maximum(totals[layout.CANDIDATES], 1),
        losses=losses,
    )


def read_trees(heaps: np.ndarray, categorical: np.ndarray) -> Trees:
    """`heaps` is indexed by tree, field and place. The order of places is already breadth first."""
    reached = heaps[:, layout.ROLE] != layout.ABSENT.value
    tree, place = reached.nonzero()
    starts, n_places = tree * heaps[0].size + place, heaps.shape[2]
    fields = [heaps.ravel()[field * n_places :].take(starts) for field in range(layout.SET.value + 1)]
    role, feature, split_bin, count, value, gain, rho, hessian, first_word = fields
    is_split, sizes = role == layout.SPLIT.value, reached.sum(axis=1)
    earlier_splits = np.repeat(np.cumsum(sizes // 2) - sizes // 2, sizes)
    has_set = is_split & categorical[feature]
    arrays = {
        "left": np.where(is_split, 2 * (np.cumsum(is_split) - earlier_splits) - 1, LEAF),
        "feature": feature * is_split,
        "split_bin": split_bin * is_split,
        "missing_left": first_word & is_split,
        "category_set": np.where(has_set, np.cumsum(has_set) - 1, NO_SET),
        "value": value.view(np.float64),
        "gain": (gain * is_split).view(np.float64),
        "rho": (rho * is_split).view(np.float64),
        "count": count,
        "hessian": hessian.view(np.float64),
    }
    return Trees(
        offsets=np.concatenate([[0], np.cumsum(sizes)]),
        category_sets=np.ascontiguousarray(heaps[tree[has_set], layout.SET.value :, place[has_set]]).view(
            np.uint8
        ),
        **{name: arrays[name].astype(dtype, copy=False) for name, dtype in NODE_DTYPES.items()},
    )

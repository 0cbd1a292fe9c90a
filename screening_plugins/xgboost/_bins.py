"""The training matrix's bins, copied to the GPU once, so that each round's leaves can be found there.

XGBoost gives out neither its bins nor its running scores in device memory. But a tree that splits one feature
at all of its cuts predicts each row's bin.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost
from scipy import sparse

from screening_plugins.trees._tree import LEAF
from screening_plugins.xgboost._format import SavedModel, saved_tree
from screening_plugins.xgboost._host import is_binned, lend, load, predict_margins
from screening_plugins.xgboost._run import Start
from screening_plugins.xgboost._settings import SQUARED_ERROR
from screening_plugins.xgboost._trees import Fields, XGBoostForest, new_tree

# Every few features cost a prediction to copy. On a wider matrix, the scores are little of a round anyway.
MOST_FEATURES, MOST_BINS = 128, 1024
EXACT_INTEGERS = 2**24  # float32 has all of those from minus this to this


class GPUBins:
    """`values` has each feature's bins' lowest values, and NaN for bin 0, which is that of missing values."""

    def __init__(self, values: np.ndarray, bins: Any) -> None:
        self._values, self._bins = values, bins

    @classmethod
    def read(cls, start: Start, model: SavedModel, gpu: Any) -> "GPUBins | None":
        """None if they are too many to be worth copying, or to fit on the GPU."""
        matrix, shape = start.matrix, (start.matrix.num_col(), start.matrix.num_row())
        if shape[0] > MOST_FEATURES or (values := _lowest_values(matrix)) is None:
            return None
        # To predict a matrix that is not binned, the host moves its raw values to the GPU.
        raw_bytes = 0 if is_binned(matrix) else 8 * (matrix.num_nonmissing() + matrix.num_row())
        if not gpu.has_room_for(2 * math.prod(shape) + raw_bytes):
            return None
        numbers = _predict_bins(start, model, values)
        return cls(values, gpu.keep_bins(numbers, values.shape[1], -EXACT_INTEGERS, shape))

    def find_leaves(self, forest: XGBoostForest) -> Any:
        """None if a threshold lies inside a bin, as when `max_bin` or the device has changed."""
        splits, features = np.flatnonzero(forest.children[0] != LEAF), forest.column("split_indices")
        values, thresholds = self._values[features[splits]], forest.column("split_conditions")[splits, None]
        goes_right, is_exact = values >= thresholds, (values == thresholds).any(axis=1)
        for node, categories in forest.category_sets():
            split = splits.searchsorted(node)
            goes_right[split], is_exact[split] = np.isin(values[split], categories), True
        goes_right[:, 0] = forest.column("default_left")[splits] == 0
        return self._bins.walk(forest, features, goes_right) if is_exact.all() else None

    def read_cells(self, rows: np.ndarray) -> sparse.csr_array:
        """The bins, with every cell stored."""
        bins, n_features = self._bins.take(rows), len(self._values)
        starts = np.arange(0, bins.size + 1, n_features, dtype=np.int32)
        return sparse.csr_array(
            (bins.ravel(), np.tile(np.arange(n_features, dtype=np.int32), len(rows)), starts), bins.shape
        )


def _lowest_values(matrix: xgboost.DMatrix) -> np.ndarray | None:
    """Padded to a whole number of 32-bit words, at a bit a bin."""
    bounds, cuts = matrix.get_quantile_cut()
    features = [np.union1d(cuts[start:stop], [-np.inf]) for start, stop in pairwise(bounds)]
    if (n_bins := 32 * (max(map(len, features)) // 32 + 1)) > MOST_BINS:
        return None
    values = np.full((len(features), n_bins), np.nan, np.float32)
    for row, own in zip(values, features, strict=True):
        row[1 : 1 + len(own)] = own
    return values


def _predict_bins(start: Start, model: SavedModel, values: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Float32 margins, and their number of digits. Those are the next features' bins, the lowest first."""
    booster, matrix, n_outputs = start.booster.copy(), start.matrix, model.n_outputs
    model, config = model.for_growing(SQUARED_ERROR), start.settings.for_given_gradients(1)
    model.forget_categories()
    (n_features, base), n_digits = values.shape, int(math.log(2 * EXACT_INTEGERS, values.shape[1]))
    groups = [range(first, min(first + n_digits, n_features)) for first in range(0, n_features, n_digits)]
    zeros = np.zeros((matrix.num_row(), n_outputs), np.float32) if len(matrix.get_base_margin()) else None
    with lend(matrix, base_margin=zeros):
        for first in range(0, len(groups), n_outputs):
            some = groups[first : first + n_outputs]
            trees = []
            for output, group in enumerate(some):
                for digit, feature in enumerate(group):
                    shift = EXACT_INTEGERS * (feature == group[-1])
                    trees.append((output, saved_tree(_search_tree(values, feature, base**digit, shift))))
            load(booster, model.write([trees]), config, None)
            yield from zip(predict_margins(booster, matrix, np.asarray).T, map(len, some), strict=False)


def _search_tree(values: np.ndarray, feature: int, scale: int, shift: int) -> Fields:
    """A complete binary search tree, whose leaves hold `bin * scale - shift`. Missing values go left."""
    depth = (values.shape[1] - 1).bit_length()
    nodes, n_leaves = np.arange(2 ** (depth + 1) - 1), 2**depth
    lowest, is_split = np.full(n_leaves, np.inf), nodes < n_leaves - 1
    lowest[: values.shape[1]] = np.where(np.isnan(values[feature]), np.inf, values[feature])
    levels = [lowest[n_leaves >> level + 1 :: n_leaves >> level] for level in range(depth)]
    left = np.where(is_split, 2 * nodes + 1, LEAF)
    cuts = np.concatenate([*levels, np.arange(n_leaves) * scale - shift])
    zeros = np.zeros(len(nodes))
    return new_tree(left, is_split * feature, cuts, is_split, len(values), {}, (zeros, zeros, zeros))

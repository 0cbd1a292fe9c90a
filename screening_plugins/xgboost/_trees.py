"""XGBoost's trees, as the members of its saved objects: grown ones are read, and screened ones written."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.hosts._forest import Decision, RoundTrees
from screening_plugins.trees._tree import LEAF
from screening_plugins.xgboost._settings import XGBoostSettings

NO_PARENT = 2**31 - 1
Fields = dict[str, Any]


def _column(trees: Sequence[Fields], name: str, dtype: type | None = None) -> np.ndarray:
    return np.concatenate([tree[name] for tree in trees], dtype=dtype)


def _starts(trees: Sequence[Fields]) -> list[int]:
    return list(accumulate((len(tree["parents"]) for tree in trees), initial=0))


def new_tree(
    left: ArrayLike,
    features: ArrayLike,
    cuts: ArrayLike,
    default_left: ArrayLike,
    n_columns: int,
    sets: Mapping[int, np.ndarray],
    statistics: tuple[ArrayLike, ArrayLike, ArrayLike],
) -> Fields:
    """All members but the "id". A right child follows its left, and a leaf's cut is its value.

    `sets` has the categories that go right at each categorical split. `statistics` are the nodes' values,
    gains and covers.
    """
    left, (values, gains, covers) = np.array(left, ">i4"), statistics
    splits, parents = np.flatnonzero(left != LEAF), np.full(len(left), NO_PARENT, ">i4")
    parents[left[splits]] = parents[left[splits] + 1] = splits
    owners, sizes = np.array(list(sets), ">i4"), np.array(list(map(len, sets.values())), ">i8")
    return {
        "left_children": left,
        "right_children": (left + (left != LEAF)).astype(">i4"),
        "parents": parents,
        "split_indices": np.array(features, ">i4"),
        "split_conditions": np.array(cuts, ">f4"),
        "split_type": np.bincount(owners, minlength=len(left)).astype("u1"),
        "default_left": np.array(default_left, "u1"),
        "categories": np.concatenate([np.zeros(0, np.int32), *sets.values()], dtype=">i4"),
        "categories_nodes": owners,
        "categories_segments": (np.cumsum(sizes) - sizes).astype(">i8"),
        "categories_sizes": sizes,
        "base_weights": np.array(values, ">f4"),
        "loss_changes": np.array(gains, ">f4"),
        "sum_hessian": np.array(covers, ">f4"),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_columns),
            "num_nodes": str(len(left)),
            "size_leaf_vector": "1",
        },
    }


class XGBoostForest(RoundTrees):
    """In true units, if the trees were grown on gradients times `scale`."""

    def __init__(self, trees: list[Fields], n_outputs: int, settings: XGBoostSettings, scale: float) -> None:
        # The exact method leaves in place the nodes that it has pruned.
        if any(tree["tree_param"]["num_deleted"] != "0" for tree in trees):
            trees = _pruned(trees, _column(trees, "left_children") != LEAF, {})
        self.trees, self.rate = trees, settings.learning_rate / (len(trees) // n_outputs)
        sides = [tree[side] for side in ("left_children", "right_children") for tree in trees]
        children = np.concatenate(sides, dtype=np.int32).reshape(2, -1)
        # Only a leaf's recorded value includes the learning rate. The host multiplies in single precision.
        inner = _column(trees, "base_weights") * np.float32(self.rate)
        step = np.where(children[0] == LEAF, _column(trees, "split_conditions", float), inner)
        gain = _column(trees, "loss_changes", float)
        super().__init__(n_outputs, _starts(trees), children, gain / scale**2, step / scale)
        if settings.directions.any():
            self.directions = settings.directions.take(_column(trees, "split_indices"), mode="clip")

    def hessian(self) -> np.ndarray:
        return self.column("sum_hessian", float)

    def column(self, name: str, dtype: type | None = None) -> np.ndarray:
        """A saved member that has an entry for each node."""
        return _column(self.trees, name, dtype)

    def category_sets(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each categorical split's node, and the categories that go right."""
        for tree, root in zip(self.trees, self.starts, strict=False):
            sets = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
            for node, start, size in zip(*sets, strict=True):
                yield root + node, tree["categories"][start : start + size]


def screened(rounds: Sequence[tuple[XGBoostForest, Decision]]) -> list[Fields]:
    """The trees of several rounds, after their decisions."""
    forests, decisions = zip(*rounds, strict=True)
    trees = [tree for forest in forests for tree in forest.trees]
    keep, step = (np.concatenate(arrays) for arrays in zip(*decisions, strict=True))
    rate = np.repeat([forest.rate or 1 for forest in forests], [len(forest.step) for forest in forests])
    columns = {
        "loss_changes": np.concatenate([forest.gain for forest in forests]) * keep,
        "base_weights": step / rate,
        "split_conditions": np.where(keep, _column(trees, "split_conditions"), step),
    }
    return _pruned(trees, keep, columns)


def _pruned(trees: list[Fields], keep: np.ndarray, columns: dict[str, np.ndarray]) -> list[Fields]:
    """The trees of the kept splits. `keep`, and the `columns` that replace the trees' own, span them all."""
    starts = _starts(trees)
    roots = np.repeat(starts[:-1], np.diff(starts))
    left, right = (_column(trees, side) + roots for side in ("left_children", "right_children"))
    reached = np.zeros(len(keep), bool)
    reached[starts[:-1]] = reached[left[keep]] = reached[right[keep]] = True
    n_before = np.append(0, np.cumsum(reached))
    numbers, parents = n_before[:-1] - n_before[roots], np.full(len(keep), NO_PARENT)
    parents[left[keep]] = parents[right[keep]] = numbers[keep]

    valued = "loss_changes", "base_weights", "split_conditions", "sum_hessian"
    columns = {name: _column(trees, name) for name in valued} | columns
    columns |= {name: _column(trees, name) * keep for name in ("split_indices", "split_type", "default_left")}
    columns["left_children"], columns["right_children"] = np.where(keep, numbers[[left, right]], LEAF)
    columns["parents"] = parents
    columns = {name: column[reached].astype(trees[0][name].dtype) for name, column in columns.items()}

    result = []
    for tree, root, (start, stop) in zip(trees, starts, pairwise(n_before[starts].tolist()), strict=False):
        fields = tree | {name: column[start:stop] for name, column in columns.items()}
        fields["tree_param"] = tree["tree_param"] | {"num_nodes": str(stop - start), "num_deleted": "0"}
        if len(tree["categories_nodes"]):
            fields |= _kept_categories(tree, keep[root:], numbers[root:])
        result.append(fields)
    return result


def _kept_categories(tree: Fields, keep: np.ndarray, numbers: np.ndarray) -> Fields:
    """The category sets of the splits that stay, under those splits' new numbers."""
    owners, sizes = tree["categories_nodes"], tree["categories_sizes"]
    stays = keep[owners]
    kept_sizes = sizes[stays]
    return {
        "categories": tree["categories"][stays.repeat(sizes)],
        "categories_nodes": numbers[owners[stays]].astype(owners.dtype),
        "categories_segments": (kept_sizes.cumsum() - kept_sizes).astype(sizes.dtype),
        "categories_sizes": kept_sizes,
    }

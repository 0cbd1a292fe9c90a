"""A fitted model, as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from screening_plugins.data._bins import Bins
from screening_plugins.trees._tree import LEAF, Tree

NO_SET = -1
SET_BYTES = 32
NODE_DTYPES: dict[str, type] = {
    "left": np.int32,
    "feature": np.int32,
    "split_bin": np.uint8,
    "missing_left": np.bool_,
    "category_set": np.int32,
    "value": np.float64,
    "gain": np.float64,
    "rho": np.float64,
    "count": np.int32,
    "hessian": np.float64,
}


def breadth_first_links(is_split: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """`Trees.left`, which follows from where the splits are: a tree's k-th has the left child 2k + 1."""
    before = np.concatenate([[0], np.cumsum(is_split)])
    rank = before[:-1] - np.repeat(before[offsets[:-1]], np.diff(offsets))
    return np.where(is_split, 2 * rank + 1, LEAF).astype(np.int32)


@dataclass(frozen=True)
class Trees:
    """Trees laid end to end, each breadth first. NODE_DTYPES lists the arrays that have an entry a node.

    A numeric split sends bins 1 to `split_bin` left, and bin 0 too if `missing_left`. A categorical split
    sends left the bins in its set, whose bit 0 equals `missing_left`. Fields that do not apply are zero.
    """

    offsets: np.ndarray  # int64: tree t has the nodes offsets[t] to offsets[t + 1]
    left: np.ndarray  # counted from the tree's root; LEAF at a leaf. The right child is left + 1.
    feature: np.ndarray
    split_bin: np.ndarray
    missing_left: np.ndarray
    category_set: np.ndarray  # a row of category_sets, or NO_SET
    value: np.ndarray  # what the node adds to the margin, or would as a leaf; learning rate included
    gain: np.ndarray
    rho: np.ndarray
    count: np.ndarray  # of the rows in the bag, as is the hessian
    hessian: np.ndarray
    category_sets: np.ndarray  # uint8 (n_sets, SET_BYTES): bin b is bit b % 8 of byte b // 8

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def nodes(self, index: int) -> slice:
        return slice(int(self.offsets[index]), int(self.offsets[index + 1]))

    def topology(self, index: int) -> Tree:
        left = self.left[self.nodes(index)]
        return Tree(left, np.where(left == LEAF, left, left + 1))

    def left_children(self) -> np.ndarray:
        """For each split, its left child counted over all trees. The entries of leaves mean nothing."""
        return self.left + np.repeat(self.offsets[:-1], np.diff(self.offsets))

    def bins_going_left(self, node: int) -> np.ndarray:
        """A Boolean for each of the 256 bins. `node` counts over all trees."""
        if self.category_set[node] != NO_SET:
            return np.unpackbits(self.category_sets[self.category_set[node]], bitorder="little").view(bool)
        goes_left = np.arange(256) <= self.split_bin[node]
        goes_left[0] = self.missing_left[node]
        return goes_left

    def head(self, n_trees: int) -> "Trees":
        arrays = {name: getattr(self, name)[: self.offsets[n_trees]] for name in NODE_DTYPES}
        sets = self.category_sets[: arrays["category_set"].max(initial=NO_SET) + 1]
        return Trees(offsets=self.offsets[: n_trees + 1], category_sets=sets, **arrays)

    def take(self, indices: np.ndarray | Sequence[int]) -> "Trees":
        """The trees at these indices, in that order."""
        chosen = np.asarray(indices, np.intp)
        sizes = np.diff(self.offsets)[chosen]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        nodes = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1][chosen] - offsets[:-1], sizes)
        return self._with_nodes(offsets, {name: getattr(self, name)[nodes] for name in NODE_DTYPES})

    def scaled(self, factor: float | np.ndarray) -> "Trees":
        """Every value times `factor`, which is one number, or one for each tree."""
        factors = np.repeat(np.broadcast_to(factor, len(self)), np.diff(self.offsets))
        return replace(self, value=self.value * factors)

    def pruned(self, keep: np.ndarray) -> tuple["Trees", np.ndarray]:
        """Only the splits where `keep`, a Boolean for each node. A dropped one becomes a leaf of its value.

        A kept split's parent must be kept too. Leaves' entries are ignored. Also returns the nodes left.
        """
        keep = keep & (self.left != LEAF)
        reached, left = np.zeros(len(keep), bool), self.left_children()[keep]
        reached[self.offsets[:-1]] = reached[left] = reached[left + 1] = True
        if np.any(keep & ~reached):
            raise ValueError("A split can be kept only if its parent is.")
        nodes = np.flatnonzero(reached)
        arrays, is_leaf = {name: getattr(self, name)[nodes] for name in NODE_DTYPES}, ~keep[nodes]
        offsets, leaves = np.searchsorted(nodes, self.offsets), np.flatnonzero(is_leaf)
        for name in ("feature", "split_bin", "missing_left", "gain", "rho"):
            arrays[name][leaves] = 0
        arrays["category_set"][leaves] = NO_SET
        return self._with_nodes(offsets, arrays | {"left": breadth_first_links(~is_leaf, offsets)}), nodes

    def _with_nodes(self, offsets: np.ndarray, arrays: dict[str, np.ndarray]) -> "Trees":
        """Trees of some of these nodes, with only the category sets that they use."""
        has_set = arrays["category_set"] != NO_SET
        used, arrays["category_set"][has_set] = np.unique(
            arrays["category_set"][has_set], return_inverse=True
        )
        return Trees(offsets=offsets, category_sets=self.category_sets[used], **arrays)

    @staticmethod
    def join(parts: Sequence["Trees"]) -> "Trees":
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in NODE_DTYPES}
        first_sets = np.cumsum([0, *(len(part.category_sets) for part in parts[:-1])], dtype=np.int32)
        shift = np.repeat(first_sets, [len(part.left) for part in parts])
        arrays["category_set"] += np.where(arrays["category_set"] == NO_SET, 0, shift)
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]), dtype=np.int64)
        sets = np.concatenate([part.category_sets for part in parts])
        return Trees(offsets=offsets, category_sets=sets, **arrays)


@dataclass(frozen=True, eq=False)
class Forest:
    """Tree t adds to output t % n_outputs. C trusts its indices, so one from outside must pass `check`.

    An oblivious tree is complete, and the nodes of each of its levels hold the same split. A categorical
    split in it sends one bin left.
    """

    bins: Bins
    base_margin: np.ndarray  # float64, one for each output
    trees: Trees
    oblivious: bool = False

    def check(self) -> "Forest":
        self.bins.check()
        self._check_shapes()
        self._check_topology()
        self._check_splits()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """skops, which MLflow uses, promises to be safe on files from anywhere."""
        vars(self).update(state)
        self.check()

    @property
    def n_outputs(self) -> int:
        return len(self.base_margin)

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.n_outputs

    def head(self, n_rounds: int) -> "Forest":
        n_trees = n_rounds * self.n_outputs
        return self if n_trees == len(self.trees) else replace(self, trees=self.trees.head(n_trees))

    def thresholds(self) -> np.ndarray:
        """For each node, the largest value that goes left; NaN at leaves and categorical splits.

        It is infinite where a split parts the missing values from all others.
        """
        numeric, edge = self._numeric_splits()
        thresholds = np.full(len(self.trees.left), np.nan)
        thresholds[numeric] = self.bins.edges[edge]
        return thresholds

    def without_unused_edges(self) -> "Forest":
        """The same model with fewer bins, which makes its file smaller and its predictions faster."""
        bins, trees = self.bins, self.trees
        numeric, edge = self._numeric_splits()
        has_sets = np.bincount(trees.feature[trees.category_set != NO_SET], minlength=len(bins)) > 0
        used = np.repeat(has_sets, np.diff(bins.offsets))
        used[edge] = used[bins.offsets[1:][~bins.categorical] - 1] = True
        before = np.concatenate([[0], np.cumsum(used, dtype=np.int64)])
        offsets, split_bin = before[bins.offsets], trees.split_bin.copy()
        split_bin[numeric] = before[edge] - offsets[trees.feature[numeric]] + 1
        fewer = Bins(bins.edges[used], offsets, bins.categorical)
        return replace(self, bins=fewer, trees=replace(trees, split_bin=split_bin)).check()

    def with_missing_as_zero(self) -> "Forest":
        """Each numeric split sends missing values where it sends 0, as XGBoost needs for sparse input."""
        thresholds = self.thresholds()
        missing_left = np.where(np.isnan(thresholds), self.trees.missing_left, thresholds >= 0)
        return replace(self, trees=replace(self.trees, missing_left=missing_left))

    def _numeric_splits(self) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes they are, and where in `bins.edges` their thresholds lie."""
        trees = self.trees
        numeric = np.flatnonzero((trees.left != LEAF) & (trees.category_set == NO_SET))
        return numeric, self.bins.offsets[trees.feature[numeric]] + trees.split_bin[numeric] - 1

    def _check_shapes(self) -> None:
        trees, offsets, base = self.trees, self.trees.offsets, self.base_margin
        _require(base.dtype == np.float64 and base.ndim == 1 and len(base) > 0, "it has no base margin")
        _require(offsets.dtype == np.int64 and offsets.ndim == 1 and len(offsets) > 0, "it has no offsets")
        _require(offsets[0] == 0 and np.all(offsets[1:] > offsets[:-1]), "its trees are out of order")
        _require(len(trees) % len(base) == 0, "its last round lacks a tree")
        for name, dtype in NODE_DTYPES.items():
            array = getattr(trees, name)
            _require(array.dtype == dtype and array.shape == (offsets[-1],), f"{name} does not fit its nodes")
        sets = trees.category_sets
        _require(sets.dtype == np.uint8 and sets.shape[1:] == (SET_BYTES,), "a category set is cut short")
        _require(np.isfinite(base).all() and np.isfinite(trees.value).all(), "a value is not finite")

    def _check_topology(self) -> None:
        """Breadth first, a tree's k-th split has the children 2k + 1 and 2k + 2."""
        trees, sizes = self.trees, np.diff(self.trees.offsets)
        splits = np.flatnonzero(trees.left != LEAF)
        first_split = np.searchsorted(splits, trees.offsets)
        n_splits = np.diff(first_split)
        _require(np.all(sizes == 2 * n_splits + 1), "a tree has the wrong number of leaves")
        rank = np.arange(len(splits)) - np.repeat(first_split[:-1], n_splits)
        local, left = splits - np.repeat(trees.offsets[:-1], n_splits), trees.left[splits]
        _require(np.all((left == 2 * rank + 1) & (left > local)), "a node's children are out of place")
        if self.oblivious:
            _require(np.all(local == rank) and not np.any(sizes & (sizes + 1)), "a tree is not oblivious")

    def _check_splits(self) -> None:
        trees, bins, splits = self.trees, self.bins, np.flatnonzero(self.trees.left != LEAF)
        _require(np.all((trees.feature >= 0) & (trees.feature < len(bins))), "a feature is out of range")
        in_range = (trees.category_set >= NO_SET) & (trees.category_set < len(trees.category_sets))
        _require(np.all(in_range), "a category set is out of range")
        feature, split_bin = trees.feature[splits], trees.split_bin[splits]
        has_set = trees.category_set[splits] != NO_SET
        _require(np.all(has_set == bins.categorical[feature]), "a split is not of its feature's kind")
        in_range = has_set | ((split_bin > 0) & (split_bin < bins.sizes[feature]))
        _require(np.all(in_range), "a threshold is out of range")


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"The model is damaged: {fault}.")

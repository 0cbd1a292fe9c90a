"""Trees over the user's own columns. A boosted forest and a rule model both reduce to these."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.data._edges import narrowed
from screening_plugins.losses import Loss
from screening_plugins.trees._forest import breadth_first_links
from screening_plugins.trees._traits import Traits
from screening_plugins.trees._tree import LEAF

MAX_NODES = 5_000_000
_TRACE = 1e-9


class SharedCodes(array):
    """A set of levels that many splits share. It may hold millions, so it is compared by identity."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]


Codes = tuple[int, ...] | SharedCodes


class HostCondition(NamedTuple):
    """A test of one column.

    A numeric one holds if `(x > threshold) == above`. A categorical one has `codes`: the categories that
    get the opposite answer to a missing value. Unseen categories count as missing.
    """

    column: int
    if_missing: bool
    threshold: float = math.inf
    above: bool = True
    codes: Codes | None = None

    @property
    def is_positive(self) -> bool:
        """Whether it reads "x > threshold" or "x is in codes", the two tests that every host has."""
        return self.above if self.codes is None else not self.if_missing

    def negated(self) -> HostCondition:
        return self._replace(if_missing=not self.if_missing, above=not self.above or self.codes is not None)


class Nodes(NamedTuple):
    """Trees laid end to end, each breadth first. A split sends a row right if all of its test holds."""

    tests: Sequence[tuple[HostCondition, ...]]  # few, since splits share them
    offsets: np.ndarray  # tree t has the nodes offsets[t] to offsets[t + 1]
    test: np.ndarray  # a position in `tests`, or LEAF
    value: np.ndarray
    cover: np.ndarray  # training rows, by which TreeSHAP weighs the branches
    gain: np.ndarray

    @classmethod
    def of_zeros(cls, n_trees: int) -> Nodes:
        zeros = np.zeros(n_trees)
        return cls([], np.arange(n_trees + 1), np.full(n_trees, LEAF), zeros, zeros + 1, zeros)

    def slices(self) -> list[slice]:
        return list(starmap(slice, pairwise(self.offsets.tolist())))

    def by_node(self, by_tree: np.ndarray) -> np.ndarray:
        return np.repeat(by_tree, np.diff(self.offsets))

    def left(self) -> np.ndarray:
        """Each split's left child, counted over all trees. The right one follows it."""
        return breadth_first_links(self.test != LEAF, self.offsets) + self.by_node(self.offsets[:-1])

    def conditions(self) -> list[HostCondition]:
        return [condition for test in self.tests for condition in test]

    def total(self, by_test: Sequence[int]) -> int:
        """The sum over all splits."""
        return int(np.array([*by_test, 0])[self.test].sum())


@dataclass(frozen=True)
class Ensemble:
    """Tree t adds to output t % n_outputs."""

    schema: Schema
    traits: Traits
    loss: Loss
    base_margin: np.ndarray
    trees: Nodes
    classes: np.ndarray | None = None
    oblivious: bool = False  # each level of each tree has one set of conditions
    is_init_model: bool = False  # a host must be able to go on from it, with the training frame's own codes

    def flat_trees(self) -> Nodes:
        """At least one round, in which each test is one positive condition and the first has the base margin.

        Both XGBoost and LightGBM replace their own constant when given offsets, so it cannot be kept there.
        """
        trees = _flattened(self.trees if len(self.trees.test) else Nodes.of_zeros(len(self.base_margin)))
        for nodes, constant in zip(trees.slices(), self.base_margin, strict=False):
            trees.value[nodes] += constant
        return trees

    def with_missing_as_zero(self) -> Ensemble:
        return self.rewritten(lambda c: c._replace(if_missing=(c.threshold < 0) == c.above))

    def for_float32(self) -> Ensemble:
        """A host takes the float32 nearest to a threshold. For a float32 column, the one below is exact."""

        def lowered(condition: HostCondition) -> HostCondition:
            nearest = narrowed(condition.threshold)
            if condition.column not in self.traits.single or float(nearest) <= condition.threshold:
                return condition
            return condition._replace(threshold=float(np.nextafter(nearest, -np.inf)))

        return self.rewritten(lowered) if self.traits.single else self

    def rewritten(self, change: Callable[[HostCondition], HostCondition]) -> Ensemble:
        tests = [tuple(map(change, test)) for test in self.trees.tests]
        return replace(self, trees=self.trees._replace(tests=tests))


def _flattened(trees: Nodes) -> Nodes:
    """A conjunction becomes a chain of splits, each with a copy of the subtree for the rows that fail.

    All trees are walked at once, a level at a time.
    """
    conditions, left = trees.conditions(), trees.left()
    ends = np.cumsum([0, *map(len, trees.tests)])
    first = np.where(trees.test == LEAF, LEAF, ends[trees.test])  # each node's first condition
    is_positive = np.array([condition.is_positive for condition in conditions], bool)
    # Training rows were encoded out of fold, so a split may part none of the final values.
    is_constant = np.array([*(one.codes is not None and not one.codes for one in conditions), False])
    if_missing = np.array([condition.if_missing for condition in conditions], bool)

    def onward(node: np.ndarray, at: np.ndarray, holds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The node and the condition that follow these answers."""
        stays = holds & (at + 1 < ends[trees.test[node] + 1])
        child = np.where(stays, node, left[node] + holds)
        return child, np.where(stays, at + 1, first[child])

    node = trees.offsets[:-1].copy()
    tree, at, cover = np.arange(len(node)), first[node], trees.cover[node].astype(float)
    levels, room = [], len(trees.test) + MAX_NODES
    while len(node):
        while (idle := is_constant[at]).any():
            node[idle], at[idle] = onward(node[idle], at[idle], if_missing[at[idle]])
        if (room := room - len(node)) < 0:
            raise ValueError(
                "This model cannot be exported exactly: a host needs a copy of a subtree for each condition "
                f"of a conjunction above it, which would add over {MAX_NODES:,} nodes. Lower max_depth, or "
                "fit on the output of ConjunctionFeatures and export that model."
            )
        is_split, gain = at != LEAF, np.zeros(len(node))
        levels.append((tree, at, trees.value[node], cover, gain))
        tree, node, at, cover = tree[is_split], node[is_split], at[is_split], cover[is_split]
        degree, whole = np.diff(ends)[trees.test[node]], np.maximum(trees.cover[node], _TRACE)
        gain[is_split] = trees.gain[node] / degree * cover / whole
        # Hosts divide by covers, so an empty branch of an oblivious tree gets a trace of its parent's.
        share = np.clip(trees.cover[left[node] + 1] / whole, _TRACE, 1 - _TRACE)
        # Only a whole conjunction's rows were counted, so each condition is taken to pass an equal share.
        passing = (cover * share ** (1 / degree)).repeat(2)
        holds = np.column_stack([~is_positive[at], is_positive[at]]).ravel()
        tree, cover = tree.repeat(2), np.where(holds, passing, cover.repeat(2) - passing)
        node, at = onward(node.repeat(2), at.repeat(2), holds)
    tree, *columns = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(tree, kind="stable")
    tests = [(one if one.is_positive else one.negated(),) for one in conditions]
    return Nodes(tests, np.cumsum([0, *np.bincount(tree)]), *(column[order] for column in columns))

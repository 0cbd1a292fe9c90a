"""Trees over the user's own columns. A boosted forest and a rule model both reduce to these."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.data._edges import narrowed
from screening_plugins.losses import Loss
from screening_plugins.trees._traits import Traits

MAX_NODES = 5_000_000
_TRACE = 1e-9


class SharedCodes(array):
    """A set of levels that many splits share. It may hold millions, so it is compared by identity."""

    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]


Codes = tuple[int, ...] | SharedCodes


class Condition(NamedTuple):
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

    def negated(self) -> Condition:
        return self._replace(if_missing=not self.if_missing, above=not self.above or self.codes is not None)


class Node(NamedTuple):
    """A leaf, or a split that sends a row to `yes` if all its conditions hold."""

    value: float
    cover: float  # training rows, by which the hosts' SHAP weighs the branches
    conditions: tuple[Condition, ...] = ()
    children: tuple[Node, ...] = ()  # (no, yes)
    gain: float = 0.0


class FlatNode(NamedTuple):
    """A node with at most one condition, a positive one. Its children are `no` and `no + 1`."""

    value: float
    cover: float
    gain: float
    condition: Condition | None = None
    no: int = -1


@dataclass(frozen=True)
class Ensemble:
    """Tree t adds to output t % n_outputs."""

    schema: Schema
    traits: Traits
    loss: Loss
    base_margin: np.ndarray
    trees: Sequence[Node]
    classes: np.ndarray | None = None
    oblivious: bool = False  # each level of each tree has one set of conditions
    is_init_model: bool = False  # a host must be able to go on from it, with the training frame's own codes

    def flat_trees(self) -> list[list[FlatNode]]:
        """Each tree breadth first, with the base margin inside the first round.

        Both XGBoost and LightGBM replace their own constant when given offsets, so it cannot be kept there.
        """
        n_outputs = self.loss.n_outputs
        trees = self.trees or [Node(0.0, 1.0)] * n_outputs
        if sum(map(_flat_size, trees)) > MAX_NODES + sum(map(_size, trees)):
            raise ValueError(
                "This model cannot be exported exactly: a host needs a copy of a subtree for each condition "
                f"of a conjunction above it, which would add over {MAX_NODES:,} nodes. Lower max_depth, or "
                "fit on the output of ConjunctionFeatures and export that model."
            )
        return [
            _flatten(tree, float(self.base_margin[index]) if index < n_outputs else 0.0)
            for index, tree in enumerate(trees)
        ]

    def with_missing_as_zero(self) -> Ensemble:
        return self.rewritten(lambda c: c._replace(if_missing=(c.threshold < 0) == c.above))

    def for_float32(self) -> Ensemble:
        """A host takes the float32 nearest to a threshold. For a float32 column, the one below is exact."""

        def lowered(condition: Condition) -> Condition:
            nearest = narrowed(condition.threshold)
            if condition.column not in self.traits.single or float(nearest) <= condition.threshold:
                return condition
            return condition._replace(threshold=float(np.nextafter(nearest, -np.inf)))

        return self.rewritten(lowered) if self.traits.single else self

    def rewritten(self, change: Callable[[Condition], Condition]) -> Ensemble:
        def rewrite(node: Node) -> Node:
            conditions = tuple(map(change, node.conditions))
            return node._replace(conditions=conditions, children=tuple(map(rewrite, node.children)))

        return replace(self, trees=[rewrite(tree) for tree in self.trees])


def _size(node: Node) -> int:
    return 1 + sum(map(_size, node.children))


def _flat_size(node: Node) -> int:
    if not node.children:
        return 1
    no, yes = node.children
    return len(node.conditions) * (1 + _flat_size(no)) + _flat_size(yes)


def _flatten(root: Node, bias: float) -> list[FlatNode]:
    # Each entry is a node, how many of its conditions have been passed, and the cover that got this far.
    flat, queue = [], [(root, 0, root.cover)]
    for node, passed, cover in queue:  # grows as it is read
        if not node.children:
            flat.append(FlatNode(node.value + bias, cover, 0.0))
            continue
        condition, degree, (no, yes) = node.conditions[passed], len(node.conditions), node.children
        # Hosts divide by covers, so an empty branch of an oblivious tree gets a trace of its parent's.
        share = min(max(yes.cover / node.cover, _TRACE), 1 - _TRACE) if node.cover else 0.5
        # Only a whole conjunction's rows were counted, so each condition is taken to pass an equal share.
        passing = cover * share ** (1 / degree)
        onward = (yes, 0, passing) if passed + 1 == degree else (node, passed + 1, passing)
        branches = [(no, 0, cover - passing), onward]
        if not condition.is_positive:
            condition, branches = condition.negated(), branches[::-1]
        gain = node.gain / degree * cover / node.cover if node.cover else 0.0
        flat.append(FlatNode(node.value + bias, cover, gain, condition, len(queue)))
        queue += branches
    return flat

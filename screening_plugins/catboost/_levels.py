"""Oblivious trees, restated with only the two tests that CatBoost has.

Those are "x > border" and "x is this category". Anything else takes more levels, or more trees. CatBoost
could let a column's missing values pass every border, but the shap package assumes that they fail.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from screening_plugins.data._edges import FLOAT32_MAX, narrowed
from screening_plugins.trees._ensemble import HostCondition, Nodes

MAX_DEPTH = 16


class Test(NamedTuple):
    column: int
    border: float = 0.0
    codes: tuple[int, ...] | None = None


class Grid(NamedTuple):
    """An oblivious tree. Axis i of `values` and `covers` is the answer to test i."""

    tests: list[Test]
    values: np.ndarray
    covers: np.ndarray


def _tests(condition: HostCondition) -> list[Test]:
    """A positive condition's own test, and then one for missing values if the first misplaces them."""
    if condition.codes is not None:
        return [Test(condition.column, codes=tuple(sorted(condition.codes)))]
    own = Test(condition.column, float(narrowed(condition.threshold)))
    return [own, Test(own.column, -FLOAT32_MAX)] if condition.if_missing else [own]


def _positive(condition: HostCondition) -> HostCondition:
    return condition if condition.is_positive else condition.negated()


def to_grid(trees: Nodes, nodes: slice) -> Grid:
    n_leaves = (nodes.stop - nodes.start + 1) // 2
    levels = [trees.tests[trees.test[nodes][2**depth - 1]] for depth in range(n_leaves.bit_length() - 1)]
    needs = {c: _tests(_positive(c)) for level in levels for c in level}
    tests = list(dict.fromkeys(test for needed in needs.values() for test in needed))
    if len(tests) > MAX_DEPTH:
        raise ValueError(
            f"This model cannot be exported exactly: a tree would need {len(tests)} levels, and CatBoost "
            f"allows {MAX_DEPTH}. Each condition of a conjunction takes a level, as does a split's own "
            "direction for missing values. Lower max_depth, or export to XGBoost or LightGBM."
        )
    shape = (2,) * len(tests)
    answers = dict(zip(tests, np.indices(shape, np.uint8).astype(bool), strict=True))
    leaf, likelihood = np.zeros(shape, np.intp), np.ones(shape)
    for level in levels:
        holds = np.ones(shape, bool)
        for condition in level:
            own, *for_missing = needs[condition]
            answer = answers[own]
            if for_missing:
                missing = ~answers[for_missing[0]]
                answer = np.where(missing, _positive(condition).if_missing, answer)
                likelihood[missing] *= 1e-6
            holds &= answer == condition.is_positive
        leaf = 2 * leaf + holds
    # Missing rows were not counted apart, so a leaf's cover goes to its cells of present values, if any.
    totals = np.bincount(leaf.ravel(), likelihood.ravel(), n_leaves)
    values, covers = trees.value[nodes][-n_leaves:], trees.cover[nodes][-n_leaves:]
    return Grid(tests, values[leaf], covers[leaf] * likelihood / totals[leaf])


def count_leaves(grid: Grid) -> int:
    """The leaves of all the trees that `with_single_categories` would give."""
    sizes = [len(test.codes) for test in grid.tests if test.codes is not None and len(test.codes) != 1]
    return grid.values.size * math.prod(size + 1 for size in sizes)


def with_single_categories(grid: Grid) -> Iterator[Grid]:
    """Trees that add up to this one, and whose tests each name one category.

    Categories exclude each other, so f(x in S) = f(no) + the sum over c in S of [x = c] (f(yes) - f(no)).
    """
    for axis, test in enumerate(grid.tests):
        if test.codes is None or len(test.codes) == 1:
            continue
        before, after = grid.tests[:axis], grid.tests[axis + 1 :]
        no, yes = np.moveaxis(grid.values, axis, 0)
        total = grid.covers.sum(axis)
        yield from with_single_categories(Grid([*before, *after], no, total))
        for code in test.codes:
            share = grid.covers.take(1, axis) / len(test.codes)
            values, covers = np.stack([0 * no, yes - no], axis), np.stack([total - share, share], axis)
            yield from with_single_categories(
                Grid([*before, test._replace(codes=(code,)), *after], values, covers)
            )
        return
    yield grid

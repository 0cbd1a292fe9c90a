"""The callbacks' C against NumPy."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.hosts._hosts import RULES
from compat_tests.trees._forests import sum_up
from screening_plugins import ScreeningParams, losses
from screening_plugins._sampling import in_bag
from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._forest import RoundTrees
from screening_plugins.hosts._rows import BuiltInObjective, TrainingRows
from screening_plugins.native import _hosts
from screening_plugins.screening import _rules
from screening_plugins.trees._tree import LEAF, Tree

pytestmark = pytest.mark.native


def make_forest(n_outputs, leaf_steps):
    """For each array of steps, a complete tree with those at its leaves."""
    starts, children, steps = [0], [], []
    for values in leaf_steps:
        nodes = np.arange(2 * len(values) - 1)
        children.append(np.where(nodes < len(values) - 1, [2 * nodes + 1, 2 * nodes + 2], LEAF))
        steps += [np.zeros(len(values) - 1), values]
        starts.append(starts[-1] + len(nodes))
    gain = np.random.default_rng(0).exponential(20, starts[-1])
    return RoundTrees(n_outputs, starts, np.hstack(children).astype(np.int32), gain, np.concatenate(steps))


@pytest.mark.parametrize("n_rows", [1, 257, 140_001])
@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Softmax(n_outputs=2)], ids=lambda loss: loss.name)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_row_passes_equal_numpy_at_any_thread_count(n_rows, loss, weighted):
    generator = np.random.default_rng(n_rows)
    forest = make_forest(2, generator.normal(size=(4, 3)))
    margins, leaves = generator.normal(size=(2, n_rows)), generator.integers(2, 5, (4, n_rows), np.int32)
    y = generator.integers(2, size=(2 // loss.n_outputs, n_rows)).astype(float)
    weights = generator.integers(3, size=n_rows).astype(float) if weighted else np.ones(n_rows)
    g, h = loss.gradients(margins, y.squeeze(0) if len(y) == 1 else y, weights)
    bag = (weights > 0) & in_bag(-7, 2, np.cumsum(weights > 0) - 1, 0.8)
    nodes = leaves + np.array(forest.starts[:-1])[:, None]

    sums = []
    for n_threads in 1, 3:
        given = weights if weighted else None
        rows = TrainingRows(margins.copy(), BuiltInObjective(loss, y, given), given, n_threads, Cluster())
        assert_allclose(rows.draw_bag(-7, 2, 0.8, scale=4), [4 * g * bag, h * bag], rtol=1e-6)
        sums.append(rows.leaf_sums(forest, leaves))
        forest.add_to(rows.margins, leaves, forest.step, n_threads)
        assert_array_equal(rows.margins, margins + forest.step[nodes[::2]] + forest.step[nodes[1::2]])
    assert_array_equal(*sums)
    g, h = g.repeat(2, axis=0), h.repeat(2, axis=0)
    terms = bag * np.ones_like(g), bag * g, bag * h, bag * g**2, ~bag * g, ~bag * h
    assert_allclose(sums[0].T, [np.bincount(nodes.ravel(), term.ravel(), 20) for term in terms], atol=1e-4)


@pytest.mark.parametrize(
    "rule",
    [
        _rules.ScreeningRule.fixed(RULES["literal"]),
        _rules.ScreeningRule.fixed(ScreeningParams(s_r=-3.0)),
        _rules.ScreeningRule.welch(0.4, 50, l2=1.0),
    ],
)
def test_a_rounds_verdicts_equal_the_specification(rule):
    generator = np.random.default_rng(0)
    forest = make_forest(2, [generator.normal(size=n_leaves) for n_leaves in (1, 9, 4, 30)])
    sums = generator.uniform(5, 9, (forest.starts[-1], _rules.N_SUMS))
    sums[:, _rules.GRADIENT] = generator.normal(scale=3, size=len(sums))
    sums[:, _rules.SQUARES] = sums[:, _rules.GRADIENT] ** 2 / sums[:, _rules.COUNT] + 0.5
    verdicts = []
    for part in map(slice, *zip(*pairwise(forest.starts), strict=True)):
        tree = Tree(*forest.children[:, part])
        totals = sums[part] if rule.kind == _rules.LITERAL else sum_up(tree, sums[part])
        proposal = _rules.Proposal(tree, forest.gain[part], forest.step[part] / 0.15, totals)
        verdicts.append(_rules.screen(rule, proposal, 0.3))

    keep, step = _hosts.screen(rule, forest.struct, sums, 0.3)
    assert 0 < keep.sum() < forest.n_splits
    assert_array_equal(keep, np.concatenate([verdict.keep for verdict in verdicts]))
    assert_allclose(step, np.concatenate([verdict.output / 2 for verdict in verdicts]), atol=1e-12)


@pytest.mark.parametrize("n_leaves", [1, 2, 3, 64, 5000])
@pytest.mark.parametrize("spread", [1e-30, 1, 1e30])
@pytest.mark.parametrize("layout", [(np.float64, "C"), (np.float32, "F")])
def test_leaves_are_named_by_the_change_in_scores(n_leaves, spread, layout):
    generator, (dtype, order) = np.random.default_rng(n_leaves), layout
    steps = np.array([generator.permutation(n_leaves) ** 1.1 - 20 for _ in range(2)]) * spread
    places = generator.integers(n_leaves, size=(2, 2000))
    before = generator.uniform(-spread, spread, places.shape).astype(dtype, order)
    after = (before + np.take_along_axis(steps, places, 1)).astype(dtype, order)
    assert_array_equal(
        make_forest(2, steps / 4).find_leaves(before, after, 2, scale=4), places + n_leaves - 1
    )


@pytest.mark.parametrize(
    ("steps", "before", "change", "is_clear"),
    [
        ([0.5, 0.5], 0, 0.5, False),
        ([0.01, 0.02], 1e5, 0.01, False),
        ([1, np.nan], 0, 1, False),
        ([1, 2], 0, 0, False),
        ([1, 2], 0, np.nan, False),
        ([2.0**-99, 2.0**-98, 1], 0, 2.0**-99, True),
    ],
)
def test_a_doubtful_leaf_is_never_named(steps, before, change, is_clear):
    scores = np.full((1, 1), before, np.float32)
    assert (make_forest(1, [steps]).find_leaves(scores, scores + change, 1) is not None) == is_clear

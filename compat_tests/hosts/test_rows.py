"""The C passes over the rows against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening_plugins.core import _losses
from screening_plugins.core._sampling import in_bag
from screening_plugins.hosts._rows import BuiltInObjective, Cluster, TrainingRows
from screening_plugins.hosts._trees import can_tell_apart, find_leaves
from screening_plugins.native import _hosts

pytestmark = pytest.mark.native


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(_hosts, "CHUNK_ROWS", 300)


@pytest.mark.parametrize("n_rows", [1, 257, 1999])
@pytest.mark.parametrize(
    "loss", [_losses.Logistic(), _losses.Softmax(n_outputs=3)], ids=lambda loss: loss.name
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_round_equals_numpy_at_any_thread_count(n_rows, loss, weighted):
    generator = np.random.default_rng(n_rows)
    margins, leaves = generator.normal(size=(3, n_rows)), generator.integers(5, size=n_rows, dtype=np.int32)
    y = generator.integers(2, size=(3 // loss.n_outputs, n_rows)).astype(float)
    weights = generator.integers(3, size=n_rows).astype(float) if weighted else np.ones(n_rows)
    g, h = loss.gradients(margins, y.squeeze(0) if len(y) == 1 else y, weights)
    bag = (weights > 0) & in_bag(7, 2, np.cumsum(weights > 0) - 1, 0.8)
    terms = bag, bag * g[1], bag * h[1], bag * g[1] ** 2, ~bag * g[1], ~bag * h[1]

    sums = []
    for n_threads in 1, 3:
        given = weights if weighted else None
        rows = TrainingRows(margins.copy(), BuiltInObjective(loss, y, given), given, n_threads, Cluster())
        rows.compute_gradients()
        assert_allclose(rows.draw_bag(7, 2, 0.8, scale=4), [4 * g * bag, h * bag], rtol=1e-6)
        sums.append(rows.leaf_sums(1, leaves, 5))
        _hosts.add_outputs(rows.margins[1], leaves, np.arange(5.0), n_threads)
        assert_array_equal(rows.margins[1], margins[1] + leaves)
    assert_array_equal(*sums)
    assert_allclose(sums[0].T, [np.bincount(leaves, term, 5) for term in terms], atol=1e-4)


@pytest.mark.parametrize("n_leaves", [1, 2, 3, 64, 5000])
@pytest.mark.parametrize("spread", [1e-30, 1, 1e30])
def test_leaves_are_recovered_whenever_they_can_be_told_apart(n_leaves, spread):
    generator = np.random.default_rng(n_leaves)
    steps, nodes = (
        generator.standard_cauchy(n_leaves) * spread,
        generator.permutation(n_leaves).astype(np.int32),
    )
    scores, places = generator.uniform(-spread, spread, 2000), generator.integers(n_leaves, size=2000)
    assert can_tell_apart(steps, spread, np.float64)
    assert_array_equal(find_leaves((scores + steps[places]) - scores, steps, nodes, 2), nodes[places])


def test_leaves_lost_in_rounding_cannot_be_told_apart():
    assert not can_tell_apart(np.array([0.5, 0.5]), 0, np.float64)
    assert not can_tell_apart(np.array([0.001, 0.002]), 1e5, np.float32)
    assert can_tell_apart(np.array([1e-30, 2e-30, 1]), 0, np.float32)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from compat_tests.trees._forests import blend
from screening_plugins.boosting.engines._numpy import add_trees
from screening_plugins.data._bins import Bins
from screening_plugins.trees._forest import Forest

BINS = Bins.from_edges([np.append(np.arange(254), np.inf), np.arange(255)], [False, True])
BINNED = np.random.default_rng(0).integers(0, 256, (2, 40), np.uint8)


@pytest.fixture(scope="module")
def trees():
    return blend(np.random.default_rng(0), BINS).trees.head(12)


def walk(trees, index, keep):
    """Each row's value, if it stops at the first split that is not kept."""
    root, values = trees.offsets[index], []
    for row in BINNED.T:
        node = root
        while trees.left[node] >= 0 and keep[node]:
            node = root + trees.left[node] + (not trees.bins_going_left(node)[row[trees.feature[node]]])
        values.append(trees.value[node])
    return np.array(values)


def each_tree(trees):
    Forest(BINS, np.zeros(1), trees).check()
    margins = np.zeros((len(trees), BINNED.shape[1]))
    add_trees(trees, BINNED, margins)
    return margins


def test_taken_and_scaled_trees_keep_their_values(trees):
    chosen, factors = [7, 0, 7, 11], np.array([2, -1, 0.5, 0])
    assert_array_equal(
        each_tree(trees.take(chosen).scaled(factors)), each_tree(trees)[chosen] * factors[:, None]
    )
    assert len(trees.take([]).scaled(2.0)) == 0


def test_a_dropped_split_becomes_a_leaf_of_its_own_value(trees):
    keep, children = np.random.default_rng(1).random(len(trees.left)) < 0.8, trees.left_children()
    for node in np.flatnonzero(trees.left >= 0):
        keep[children[node] : children[node] + 2] &= keep[node]
    pruned, _ = trees.pruned(keep)
    assert_array_equal(each_tree(pruned), [walk(trees, index, keep) for index in range(len(trees))])
    assert len(pruned.category_sets) == len(set(trees.category_set[keep]) - {-1})


def test_a_split_cannot_outlive_its_parent(trees):
    with pytest.raises(ValueError, match="parent"):
        trees.pruned(~np.isin(np.arange(len(trees.left)), trees.offsets))

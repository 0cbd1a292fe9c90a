import numpy as np
import pytest
from numpy.testing import assert_allclose

from compat_tests.trees._forests import numeric_bins, random_tree
from screening_plugins.native._pruning import subtree_worth
from screening_plugins.trees._forest import Trees

pytestmark = pytest.mark.native


def worth_of(tree, nodes):
    """The mean of some nodes: one, or an oblivious level."""
    if tree.left[nodes[0]] < 0:
        return 0.0
    parents = np.repeat(nodes, 2)
    children = tree.left[parents] + np.tile([0, 1], len(nodes))
    steps = tree.hessian[children] @ (tree.value[children] - tree.value[parents]) ** 2
    return steps / len(nodes) + sum(worth_of(tree, [child]) for child in children) / len(nodes)


@pytest.mark.parametrize("oblivious", [False, True])
def test_a_subtrees_worth_adds_up_its_weighted_steps(oblivious):
    rng, expected = np.random.default_rng(0), []
    trees = [random_tree(rng, numeric_bins(3), depth, oblivious=oblivious) for depth in (5, 0, 1, 3)]
    for tree in trees:
        tree.hessian[:], depths = rng.random(len(tree.left)), tree.topology(0).depths()
        groups = (
            np.flatnonzero(depths == depth) if oblivious else [node] for node, depth in enumerate(depths)
        )
        expected += [worth_of(tree, nodes) for nodes in groups]
    assert max(expected) > 0
    assert_allclose(subtree_worth(Trees.join(trees), oblivious), expected)

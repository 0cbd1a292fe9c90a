import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from screening_plugins.native._binding import ffi, lib

from compat_tests.trees._forests import sum_up
from screening_plugins import ScreeningParams
from screening_plugins._sampling import in_bag
from screening_plugins.native._common import pointer, struct
from screening_plugins.screening import _rules as rules
from screening_plugins.trees._tree import LEAF, Tree

pytestmark = pytest.mark.native

RULES = [
    rules.ScreeningRule.fixed(ScreeningParams(s_r=-3)),
    rules.ScreeningRule.fixed(ScreeningParams(s_r=-3, standardize=False)),
    rules.ScreeningRule.welch(0.4, 500),
]


def screen_in_c(rule, proposal, learning_rate):
    tree, n_nodes = proposal.tree, len(proposal.tree)
    grown = ffi.new("sp_proposal *", (n_nodes, *map(pointer, (tree.left, tree.right, *proposal[1:]))))
    verdict = np.empty(n_nodes, bool), np.empty(n_nodes), np.empty(n_nodes)
    results = ffi.new("sp_verdict *", tuple(map(pointer, verdict)))
    scratch = np.empty(n_nodes * lib.SP_SCRATCH_PER_NODE)
    lib.sp_screen(struct("sp_rule", rule), grown, learning_rate, results, pointer(scratch))
    return verdict


def random_tree(rng, n_splits):
    left, right = np.full((2, 2 * n_splits + 1), LEAF, np.int32)
    for split in range(n_splits):
        node = rng.choice(np.flatnonzero(left[: 2 * split + 1] == LEAF))
        left[node], right[node] = 2 * split + 1, 2 * split + 2
    return Tree(left, right)


def propose(tree, leaf, g, h, bag):
    columns = bag, g * bag, h * bag, g * g * bag, g * ~bag, h * ~bag
    sums = sum_up(tree, np.stack([np.bincount(leaf, column, len(tree)) for column in columns], axis=1))
    value = -sums[:, rules.GRADIENT] / (sums[:, rules.HESSIAN] + 1)
    quality = -value * sums[:, rules.GRADIENT]
    return rules.Proposal(tree, quality[tree.left] + quality[tree.right] - quality, value, sums)


def random_proposal(rng, n_splits=12, n_rows=400):
    tree = random_tree(rng, n_splits)
    leaf = rng.choice(np.flatnonzero(tree.left == LEAF), n_rows)
    g = rng.normal(size=n_rows) + 0.3 * rng.normal(size=len(tree))[leaf]
    return propose(tree, leaf, g, rng.uniform(0.5, 2, n_rows), rng.random(n_rows) < 0.8)


def test_relevance_is_the_published_transform():
    params, norm_gain = ScreeningParams(s_w=-1.0, s_r=-0.5), np.linspace(0, 3, 100)
    similarity = 1 - np.exp(-norm_gain / (math.exp(-1.0) + 1e-6))
    expected = np.maximum(1 - (math.exp(-0.5) + 1) * (1 - similarity), 0) ** 2
    np.testing.assert_allclose(rules.relevance(norm_gain, params.threshold, params.tau), expected, atol=1e-14)


@pytest.mark.parametrize("s_r", [-math.inf, -6.0, 3.0, 600.0])
def test_log_scale_inverts_the_parameters(s_r):
    params = ScreeningParams(s_w=-1.5, s_r=s_r)
    assert rules.log_scale(params.threshold, params.tau) == pytest.approx((-1.5, s_r))


@pytest.mark.parametrize("bad", [{"s_w": math.nan}, {"s_r": math.inf}, {"lam": -1}, {"standardize": "no"}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ScreeningParams(**bad)


def test_standardized_rule_equals_standardizing_the_rows():
    rng = np.random.default_rng(0)
    leaf = rng.integers(1, 3, 300)
    g, h = 5 + 40 * rng.normal(size=300) + 9 * leaf, rng.uniform(0.1, 0.3, 300)
    params = ScreeningParams(lam=2.0)
    verdict = rules.screen(
        rules.ScreeningRule.fixed(params), propose(random_tree(rng, 1), leaf, g, h, leaf > 0), 0.1
    )
    g, h = (g - g.mean()) / g.std(), h / h.mean()
    gain = sum(g[leaf == side].sum() ** 2 / (h[leaf == side].sum() + 2) for side in (1, 2))
    assert verdict.rho[0] == pytest.approx(rules.relevance(gain / 300, params.threshold, params.tau))
    assert verdict.rho[0] > 0


@pytest.mark.parametrize(("rule", "n_kept"), list(zip(RULES, (0, 0, 3), strict=True)))
def test_only_the_learned_rule_looks_below_a_weak_split(rule, n_kept):
    tree = Tree(np.int32([1, 3, 5, -1, -1, -1, -1]), np.int32([2, 4, 6, -1, -1, -1, -1]))
    leaf = np.repeat([3, 4, 5, 6], 50)
    xor = propose(tree, leaf, np.repeat([1.0, -1, -1, 1], 50), np.ones(200), leaf > 0)
    assert rules.screen(rule, xor, 0.1).keep.sum() == n_kept


@pytest.mark.parametrize(
    "rule", [*RULES, rules.ScreeningRule.welch(0.0, 500, l2=0.0), rules.ScreeningRule.welch(1.0, 9, l2=3.0)]
)
@pytest.mark.parametrize("change", [{}, {"hard": True}, {"oblivious": True}, {"max_step": 0.02}])
def test_c_rule_matches_numpy(rule, change):
    rng, rule = np.random.default_rng(1), replace(rule, **change)
    for _ in range(20):
        proposal = random_proposal(rng, rng.integers(15))
        for one, other in zip(
            screen_in_c(rule, proposal, 0.1), rules.screen(rule, proposal, 0.1), strict=True
        ):
            np.testing.assert_allclose(one, other, rtol=1e-9, atol=1e-12)


def test_welch_score_is_scipys_statistic_on_many_rows():
    rng = np.random.default_rng(0)
    leaf = rng.choice([1, 2], 20_000, p=[0.2, 0.8])
    g = rng.normal(size=len(leaf)) * leaf + 0.05 * leaf
    rule = rules.ScreeningRule.welch(0.1, 500)
    verdict = rules.screen(rule, propose(random_tree(rng, 1), leaf, g, np.ones_like(g), leaf > 0), 0.1)
    score = stats.ttest_ind(g[leaf == 1], g[leaf == 2], equal_var=False).statistic ** 2 / math.log(500)
    assert 0.1 < verdict.rho[0] < 0.9999
    assert verdict.rho[0] == pytest.approx(rules.relevance(score, rule.threshold, rule.width), rel=0.01)


def test_no_output_exceeds_the_longest_step():
    proposal = random_proposal(np.random.default_rng(0))
    free, limited = (
        rules.screen(rules.ScreeningRule.welch(0.1, 50, max_step=step), proposal, 2.0) for step in (9, 0.1)
    )
    assert np.abs(free.output).max() > 0.2
    assert np.abs(limited.output).max() == pytest.approx(0.1)


@pytest.mark.parametrize("rule", RULES)
def test_pruned_tree_gives_every_row_its_screened_output(rule):
    rng = np.random.default_rng(2)
    for _ in range(20):
        proposal = random_proposal(rng)
        verdict = rules.screen(rule, proposal, 0.1)
        pruned, origin = proposal.tree.pruned(verdict.keep)
        assert len(pruned) == 2 * verdict.keep.sum() + 1
        for turns in rng.random((20, 20)) < 0.5:
            assert (
                verdict.output[origin[descend(pruned, turns)]]
                == verdict.output[descend(proposal.tree, turns)]
            )


def descend(tree, turns):
    node = 0
    for turn in turns:
        if tree.left[node] != LEAF:
            node = tree.left[node] if turn else tree.right[node]
    return node


def test_c_sums_match_numpy():
    rng = np.random.default_rng(3)
    tree, sums = random_tree(rng, 9), rng.normal(size=(19, rules.N_SUMS))
    expected = sum_up(tree, sums)
    lib.sp_sum_up(len(tree), pointer(tree.left), pointer(tree.right), pointer(sums))
    np.testing.assert_array_equal(sums, expected)


def test_bags_have_their_rate_and_are_independent():
    bags = np.array([in_bag(seed, turn, np.arange(50_000), 0.8) for seed in range(4) for turn in range(4)])
    np.testing.assert_allclose(bags.mean(axis=1), 0.8, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(bags), np.eye(16), atol=0.025)
    assert in_bag(0, 0, np.arange(1000), 1.0).all()

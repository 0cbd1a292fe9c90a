"""One tree, grown a kernel at a time beside boosting/engines/_numpy_grower.py."""

from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.boosting.engines._problems import RULES, mixed_table, random_constraints, random_settings
from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import plan, read_histograms, workspace
from screening_plugins._sampling import draw, in_bag, round_key
from screening_plugins.boosting.engines._numpy_constraints import clamp_outputs
from screening_plugins.boosting.engines._numpy_grower import Grower
from screening_plugins.data._bins import apply_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.screening import _rules
from triton_backend._session import plan_rounds
from triton_backend.runtime import _layout as layout
from triton_backend.runtime import _workspace
from triton_backend.runtime._launch import run_each
from triton_backend.screen._results import read_trees


def grow_on_the_host(job):
    train, seed = job.train, job.settings.seed
    gradients, hessians = job.loss.gradients(train.start_margins(job.base_margin), train.y, train.weights)
    bag = in_bag(seed, 0, np.arange(len(train.y)), job.settings.subsample)
    key = int(draw(round_key(seed, 0), 2**32 - 1))
    grower = Grower(job, apply_bins(job.bins, train.table), (gradients[0], hessians[0]), bag, key)
    return grower, grower.grow()


def grow_on_the_device(job, device):
    """For each kernel, the workspace as each of its launches left it."""
    space, after = workspace(job, device), defaultdict(list)
    first, each = plan_rounds(space)
    run_each(first)
    for launch in each:
        launch.run()
        arrays = {**vars(space), **vars(space.growth)}
        copies = {
            name: on_host(array)[0] for name, array in arrays.items() if torch.is_tensor(array) and len(array)
        }
        after[launch.kernel.__name__.removesuffix("_kernel")].append(SimpleNamespace(**copies))
    return after


@pytest.fixture(scope="module", params=range(either(4, 24)))
def tree(backend, request):
    seed, rng = request.param, np.random.default_rng(request.param)
    shapes = either([(300, 4), (2049, 2), (500, 7), (150, 4)], [(300, 4), (20_001, 9), (5000, 35)])
    table, y = mixed_table(rng, *shapes[seed % len(shapes)])
    fixed = {"oblivious": seed % 5 in (1, 3), "max_depth": either(3, 5), "n_thresholds": seed % 4 // 2 * 7}
    fixed |= random_constraints(rng, table) if seed % 3 == 0 else {}
    settings = random_settings(rng, **fixed, max_bins=255, min_samples_leaf=2)
    job = plan(Dataset(table, y, rng.uniform(0.5, 2, len(y))), screening=RULES[seed % 4], **vars(settings))
    twin, grown = grow_on_the_host(job)
    levels = [
        [index for index, node in enumerate(twin.nodes) if node.place >> depth == 1]
        for depth in range(settings.max_depth + 1)
    ]
    assert levels[2] or settings.interactions or settings.monotone
    is_packed = seed % 4 < 2
    with (
        mock.patch.object(_workspace, "_MANY_PLACES", 0 if seed % 2 else 2**22),
        mock.patch.object(layout, "PACKED_ROWS", layout.PACKED_ROWS * is_packed),
    ):
        after = grow_on_the_device(job, backend.device)
    units = [1, *after["gradients"][0].trees[0, layout.GRADIENT_UNIT.value :][:2].view(float)]
    return SimpleNamespace(
        job=job, twin=twin, grown=grown, levels=levels, after=after, units=units, is_packed=is_packed
    )


def smaller_children(tree, depth):
    """Of each pair in a level, the one with fewer rows in the bag."""
    nodes = [tree.twin.nodes[index] for index in tree.levels[depth]]
    pairs = zip(nodes[::2], nodes[1::2], strict=True)
    return [min(pair, key=lambda node: tree.twin.bag[node.rows].sum()) for pair in pairs]


def candidate_gains(tree, group):
    """Indexed by node, feature and candidate; zero for one that is not tried or not allowed."""
    gains = np.zeros((len(group), len(tree.job.bins), 2, 256))
    for found, some in tree.twin._search(range(group[0], group[-1] + 1)):
        gains[:, found.feature, :, : some.shape[2]] = np.where(some == -np.inf, 0, some)
    return gains.reshape(*gains.shape[:2], -1)


def assert_best(after, row, gains):
    assert_array_equal(after.best_gains[row], gains.max(axis=1))
    splits = gains.max(axis=1) > 0
    assert_array_equal(after.best_candidates[row][splits], gains.argmax(axis=1)[splits])


def assert_histogram(tree, node, slot):
    for feature, found in enumerate(slot):
        expected = tree.twin._histogram(node, feature)
        assert_array_equal(read_histograms(found, tree.is_packed).T[: len(expected)] * tree.units, expected)


def test_histogram_sums_the_smaller_children(tree):
    for depth, after in enumerate(tree.after["histogram"]):
        for node in smaller_children(tree, depth) if depth else tree.twin.nodes[:1]:
            assert_histogram(tree, node, after.histograms[layout.FIRST_BUILT.value + node.place // 2])


def test_search_leaves_every_parents_histogram_in_its_slot(tree):
    for after, level in zip(tree.after["search"][:-1], tree.levels, strict=False):
        for node in (tree.twin.nodes[index] for index in level):
            assert_histogram(tree, node, after.histograms[after.trees[1 + node.place, layout.SLOT.value]])


def test_search_and_pool_find_the_gains_to_the_last_bit(tree):
    for depth, (after, level) in enumerate(zip(tree.after["search"], tree.levels, strict=False)):
        if not tree.job.settings.oblivious:
            for index in level:
                assert_best(after, tree.twin.nodes[index].place - 2**depth, candidate_gains(tree, [index])[0])
        elif level:
            gains = candidate_gains(tree, level)
            assert_array_equal(after.all_gains[: len(level)].reshape(gains.shape), gains)
            assert_best(tree.after["pool"][depth], 0, gains.cumsum(axis=0)[-1])
    counted = tree.after["search"][0].trees[0, layout.N_PASSING.value :][:2]
    assert_array_equal(counted, [tree.grown.n_passing, tree.grown.n_candidates])


def test_choose_records_the_splits_and_the_children(tree):
    after = tree.after["choose"][-1]
    for index, node in enumerate(tree.twin.nodes):
        assert_array_equal(after.trees[1 + node.place, :3] * tree.units, tree.twin._sums(node)[:3])
        split = tree.twin.splits.get(index)
        assert after.routes[node.place] >> layout.FEATURE_SHIFT.value == (
            0 if split is None else split.feature + 1
        )
        if split is not None:
            goes_left = np.unpackbits(after.sets[node.place].view(np.uint8), bitorder="little")
            assert_array_equal(goes_left, split.goes_left)


def test_partition_moves_every_row_and_lists_the_smaller_children(tree):
    places = np.ones(len(tree.twin.bag), int)
    for depth, after in enumerate(tree.after["partition"], 1):
        for index in tree.levels[depth]:
            places[tree.twin.nodes[index].rows] = tree.twin.nodes[index].place
        entries = after.places[: len(places)].view(f"u{after.places.itemsize}")
        assert_array_equal(entries, places + 2 ** (8 * entries.itemsize - 1) * ~tree.twin.bag)
        for node in smaller_children(tree, depth) if depth < tree.job.settings.max_depth else []:
            start, stop = after.trees[1 + node.place // 2, layout.LIST_START.value :][:2]
            assert_array_equal(np.sort(after.listed[start:stop]), node.rows[tree.twin.bag[node.rows]])
            assert_array_equal(after.listed_pairs[start:stop], after.pairs[after.listed[start:stop]])


def test_screen_gives_the_rules_verdict(tree):
    after, expected = tree.after["screen"][0], tree.grown.tree
    verdict = _rules.screen(tree.job.rule, tree.twin._proposal(), tree.job.settings.learning_rate)
    directions = [int(tree.twin.directions[split.feature]) for split in tree.twin.splits.values()]
    outputs = clamp_outputs(tree.twin._proposal().tree, directions, verdict.output)
    assert_allclose(after.outputs[[node.place for node in tree.twin.nodes]], outputs, atol=1e-13)
    for name, found in vars(read_trees(after.results, after.figures[:, layout.KEPT.value])).items():
        assert_allclose(found, getattr(expected, name), rtol=1e-12, atol=1e-13, err_msg=name, strict=True)

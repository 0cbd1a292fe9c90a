"""Copies with their own id, load time or rounding are found, and rows that are merely close are not."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import adjusted_rand_score

from screening_plugins import ConjunctionFeatures, RuleClassifier, ScreeningRegressor
from screening_plugins.data import read_table
from screening_plugins.data._duplicates import CopySearch
from screening_plugins.data._sketch import sketch_cells
from screening_plugins.data._units import Units, merge_copies

CHANGES = {
    "row id": lambda X, rng: np.c_[np.arange(len(X)), X],
    "id and load time": lambda X, rng: np.c_[rng.permutation(len(X)), X, 1.7e9 + 1e5 * rng.random(len(X))],
    "batch": lambda X, rng: np.c_[X, rng.integers(0, 4, len(X))],
    "float32": lambda X, rng: np.where(rng.random((len(X), 1)) < 0.5, X, X.astype(np.float32)),
    "two decimals": lambda X, rng: np.where(rng.random((len(X), 1)) < 0.5, X, X.round(2)),
    "jitter and id": lambda X, rng: np.c_[X + 1e-4 * rng.normal(size=X.shape), np.arange(len(X))],
}


def find(X, y, **given):
    return Units.read(len(y), **given).with_repeats(read_table(X), y).repeats


def copied(n_originals, n_columns=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_originals, n_columns))
    X[:, 1], X[::7, 2] = X[:, 1] > 0, np.nan
    origin = rng.permutation(np.repeat(np.arange(n_originals), rng.integers(1, 5, n_originals)))
    return X[origin], (X[:, 0] + rng.normal(size=n_originals))[origin], origin, rng


def assert_same_sets(codes, origin):
    assert len(set(zip(codes, origin, strict=True))) == len(set(origin)) == len(set(codes))


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("n_originals", "n_columns"), [(100, 8), (8000, 8), (300, 150)])
def test_near_copies_are_found(change, n_originals, n_columns):
    X, y, origin, rng = copied(n_originals, n_columns)
    X = CHANGES[change](X, rng)
    for labels in y, 1.0 * (y > 0):
        assert_same_sets(find(X, labels), origin)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array, pd.DataFrame])
def test_in_any_form_of_table(form):
    X, y, origin, _ = copied(400, 300)
    X = np.c_[np.arange(len(X)), np.where(X > 1.7, X, 0)]
    assert_same_sets(find(form(X), y), origin)


def test_a_text_identifier_hides_no_copies():
    X, y, origin, _ = copied(400)
    assert_same_sets(
        find(pd.DataFrame(X).rename(columns=str).assign(id=[f"r{i}" for i in range(len(y))]), y), origin
    )


def test_copies_whose_targets_nearly_agree_are_merged():
    X, y, origin, rng = copied(400)
    y = y + 1e-3 * rng.normal(size=len(y))
    assert_same_sets(codes := find(X, y), origin)
    first, weights = merge_copies(codes, y, None)
    assert weights.tolist() == np.bincount(origin)[origin[first]].tolist()


def test_copies_with_their_own_id_among_columns_of_few_values():
    rng = np.random.default_rng(0)
    cells, origin = rng.permutation(4**6)[:500], np.repeat(np.arange(500), rng.geometric(1 / 3, 500))
    X = np.c_[(cells[:, None] // 4 ** np.arange(6) % 4)[origin], rng.random(len(origin))]
    assert_same_sets(find(X, rng.integers(0, 2, 500)[origin]), origin)


def test_a_rare_class_that_was_oversampled_with_new_ids():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 6)), 1.0 * (np.arange(3000) < 40)
    origin = np.r_[:3000, rng.integers(0, 40, 2000)]
    assert_same_sets(find(np.c_[X[origin], np.arange(5000)], y[origin]), origin)


def close_rows(n_rows):
    rng, time = np.random.default_rng(0), np.arange(n_rows)
    places, walk, other = (
        rng.random((n_rows, 2)),
        rng.normal(size=(n_rows, 5)).cumsum(0),
        rng.normal(size=n_rows),
    )
    height = np.sin(9 * places[:, 0]) * np.cos(7 * places[:, 1])
    grid = np.indices([round(n_rows**0.25)] * 4).reshape(4, -1).T
    who = rng.integers(0, n_rows // 6, n_rows)
    traits, effect, keys = (
        rng.normal(size=(n_rows, 4))[who],
        rng.normal(size=n_rows)[who],
        rng.integers(0, 8, (n_rows, 3)),
    )
    return {
        "space": (np.c_[places, other], height),
        "regions": (places, height > 0),
        "random walks": (np.c_[time, walk], walk[:, 0]),
        "seasons": (np.c_[time, np.sin(time / 50), np.cos(time / 50)], np.sin(time / 80) > 0),
        "factorial design": (grid, grid[:, 0] * grid[:, 1]),
        "price list": (np.c_[who, other], effect),
        "lookup table": (
            np.c_[keys, keys[:, 0] * keys[:, 1], other],
            rng.normal(size=512)[keys @ [1, 8, 64]],
        ),
        "clusters": (traits[who % 20] + 0.03 * rng.normal(size=(n_rows, 4)), who % 20 % 2),
        "noisy visits": (np.c_[traits, other], effect + 0.1 * rng.normal(size=n_rows)),
        "a slight effect": (np.c_[traits, other], effect + 0.005 * other),
        "a slight effect on classes": (np.c_[traits, other], effect + 0.1 * other > 0),
    }


@pytest.mark.parametrize("n_rows", [2500, 20_000])
def test_rows_that_are_merely_close_stay_apart(n_rows):
    assert [name for name, (X, y) in close_rows(n_rows).items() if find(X, 1.0 * y) is not None] == []


@pytest.mark.parametrize("n_rows", [150, 400, 1000])
def test_and_in_small_tables(n_rows):
    tables = close_rows(n_rows)
    del tables["a slight effect on classes"]  # which so few rows cannot show
    assert [name for name, (X, y) in tables.items() if find(X, 1.0 * y) is not None] == []


def test_copies_that_noise_scatters_over_bins():
    """A callback sees each value's bin, and noise spreads a common value over many."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(800, 6)), rng.geometric(0.05, (800, 6))]
    origin = rng.permutation(np.repeat(np.arange(800), 3))
    ranks = (X[origin] + 1e-6 * rng.normal(size=(2400, 12))).argsort(0).argsort(0)
    bins = np.c_[ranks * 255 // 2400, rng.integers(0, 255, 2400)]
    codes = find(bins, rng.integers(0, 2, 800)[origin])
    assert adjusted_rand_score(codes, origin) > 0.95


def test_rows_of_other_groups_or_periods_are_no_near_copies():
    X, y, origin, rng = copied(400)
    X, half = CHANGES["row id"](X, rng), np.arange(len(y)) % 2
    assert find(X, y, groups=np.arange(len(y))) is None
    assert_same_sets(find(X, y, time=half), 2 * origin + half)


def test_only_a_sample_of_a_large_table_without_copies_is_read():
    X, asked = np.random.default_rng(0).normal(size=(250_000, 5)), []
    assert CopySearch(lambda rows: asked.extend(rows) or sketch_cells(X[rows]), X[:, 0] > 0).find() is None
    assert 0 < len(asked) <= 16_000


def test_the_trainer_expects_the_loss_that_it_has():
    X, y, _, rng = copied(300)
    model = ScreeningRegressor(n_jobs=1).fit(
        CHANGES["jitter and id"](X, rng), y + 1e-3 * rng.normal(size=len(y))
    )
    assert model.held_out_loss_ > 0.4  # half the noise's variance is 0.5


def test_coin_flips_give_no_rules():
    X, _, origin, rng = copied(400)
    X, y = CHANGES["row id"](X, rng), rng.integers(0, 2, 400)[origin]
    assert not RuleClassifier().fit(X, y).rules_
    assert not ConjunctionFeatures(n_jobs=1).fit(X, y).rules_

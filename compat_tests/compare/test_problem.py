"""From a table that was read to the problem: its rows, features, target and task."""

import numpy as np
import pandas as pd
import pytest

from compat_tests.compare._files import N_ROWS, assert_reads_as, saved
from screening_plugins.compare import _problem, load_table
from screening_plugins.data.files import _grid


def test_columns_that_describe_rows_are_no_features(read, frame):
    extra = {"who": [10**17, 10**17 + 1, "?"] * 20, "w": [1, 3] * 30, "years": [0.5] * 58 + [0, None]}
    problem = read(frame.assign(**extra), group="who", time="count", weight="w", exposure="years")
    sample = problem.sample
    assert (list(sample.X), sample.task) == (["city", "price", "count"], "poisson")
    np.testing.assert_allclose(sample.y, 2 * frame["y"][:58])
    np.testing.assert_allclose(sample.weights, [0.25, 0.75] * 29)
    assert sample.groups[:6].tolist() == [0, 1, 2, 0, 1, 3]
    np.testing.assert_array_equal(sample.time, frame["count"][:58].rank(method="dense") - 1)
    assert "exposure is missing or zero: 2" in problem.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": "city"}, "'city' must hold dates or numbers"),
        ({"weight": "signed"}, "negative, as it is in row 2"),
        ({"group": "y"}, "cannot be the group"),
        ({"group": "citty"}, "Did you mean 'city'"),
        ({"target": "signed", "task": "poisson"}, "Counts cannot be negative"),
        ({"exposure": "price", "task": "classification"}, "use --weight"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
    ],
)
def test_an_option_that_does_not_suit_the_table_says_why(read, frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(frame.assign(signed=np.arange(N_ROWS) - 1), **options)


def test_an_identifier_is_left_out_though_its_rows_are_repeated(read, frame):
    sample = read(pd.concat([frame.assign(id=range(N_ROWS))] * 3)).sample
    assert "id" not in sample.X
    np.testing.assert_array_equal(sample.repeats[:N_ROWS], sample.repeats[-N_ROWS:])


def test_a_counter_is_left_out_only_where_it_hides_copies(read, frame):
    assert "line" in read(frame.assign(line=range(N_ROWS))).sample.X
    sample = read(pd.concat([frame] * 3).assign(line=range(3 * N_ROWS))).sample
    assert "line" not in sample.X
    np.testing.assert_array_equal(sample.repeats[:N_ROWS], sample.repeats[-N_ROWS:])


def test_copies_with_their_own_load_time_and_rounding_share_a_fold(read):
    random, origin = np.random.default_rng(0), np.arange(600) % 200
    X = random.normal(size=(200, 5))[origin] + 1e-5 * random.normal(size=(600, 5))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=random.integers(0, 2, 200)[origin])
    repeats = read(frame.assign(loaded=pd.to_datetime(random.integers(0, 1e9, 600), unit="s"))).sample.repeats
    assert len(set(zip(repeats, origin, strict=True))) == len(set(repeats)) == 200


def test_a_shop_is_no_identifier_though_it_fixes_every_other_column(read):
    shop, random = np.arange(400) % 50, np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": [f"shop {n}" for n in shop], "area": shop**2, "y": random.random(400) < 0.2}
    )
    assert list(read(frame).sample.X) == ["shop", "area"]


def test_identifiers_free_text_and_constants_are_left_out_by_name(read, frame):
    rows = range(N_ROWS)
    extra = {
        "PassengerId": rows,
        "comment": [f"said {row}, then\nleft" for row in rows],
        "same": 1,
        "empty": None,
    }
    problem = read(frame.assign(**extra))
    assert_reads_as(problem, frame)
    assert all(repr(name) in " ".join(problem.notes) for name in extra)


def test_rows_without_a_target_and_rare_classes_are_left_out_with_a_note(read, frame):
    problem = read(frame.assign(y=[None, "NA", "odd", "odd", *["no", "yes"] * 28]))
    assert problem.classes == ["no", "yes"]
    np.testing.assert_array_equal(problem.sample.X["price"], frame["price"][4:])
    np.testing.assert_array_equal(problem.sample.y, [0, 1] * 28)
    assert "missing or infinite: 2" in problem.notes[0]
    assert "'odd'" in problem.notes[1]


@pytest.mark.parametrize(
    ("values", "option", "task"),
    [
        ([-1, 1], "auto", "binary"),
        ([True, False], "auto", "binary"),
        ([3, 5, 9], "auto", "multiclass"),
        ([0.0, 1.0, 2.0], "auto", "multiclass"),
        (range(12), "auto", "multiclass"),
        ([0.5, 1.0, 1.5], "auto", "regression"),
        (range(40, 100), "auto", "regression"),
        ([3, 5, 9], "regression", "regression"),
        ([0.5, 1.0, 1.5], "classification", "multiclass"),
    ],
)
def test_the_task_follows_the_target(read, values, option, task):
    frame = pd.DataFrame({"x": np.arange(120), "y": np.resize(values, 120)})
    assert read(frame, task=option).sample.task == task


@pytest.mark.parametrize("held_whole", [0, 10_000])
def test_a_long_file_is_sampled_from_end_to_end_and_the_same_each_time(read, held_whole, monkeypatch):
    monkeypatch.setattr(_problem, "SPREADSHEET_ROWS", held_whole)
    monkeypatch.setattr(_grid, "BATCH_ROWS", 700)
    frame = pd.DataFrame({"x": np.arange(5000), "y": np.arange(5000) / 2})
    first, second = (read(frame, max_rows=200).sample for _ in range(2))
    assert len(first) == 200
    assert 2000 < first.X["x"].mean() < 3000
    np.testing.assert_array_equal(first.X["x"], 2 * second.y)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: "", "empty"),
        (lambda frame: frame[:0], "no rows"),
        (lambda frame: frame[:5], "Only 5 rows"),
        (lambda frame: frame[["y"]], "one column"),
        (lambda frame: frame.assign(y=1), "only one value"),
        (lambda frame: frame.assign(y=None), "Only 0 rows"),
        (lambda frame: frame.assign(y=[f"name {row}" for row in range(N_ROWS)]), "too many to be classes"),
        (lambda frame: frame.assign(y=pd.date_range("2024", periods=N_ROWS)), "dates"),
        (lambda frame: frame.assign(city=1, price=2, count=3), "No column is left"),
        (lambda frame: frame.rename(columns={"count": "price"}), "Two columns are named 'price'"),
        (lambda frame: saved(frame) + "Paris, France,1,2,3\n", "Row 62 has more fields"),
        (lambda frame: saved(frame).replace("\nParis", '\n"Paris', 1), "quote that it does not close"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(read, frame, change, cause):
    with pytest.raises(ValueError, match=cause):
        read(change(frame))


def test_with_no_file_the_table_is_scikit_learns():
    X, y = load_table()
    assert X.shape == (442, 10)
    assert y.shape == (442,)

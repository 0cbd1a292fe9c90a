"""Targets, labels and weights are read from any library, and faults are named."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening_plugins.data import (
    classes_from_json,
    classes_to_json,
    encode_labels,
    read_labels,
    read_targets,
    read_weights,
    weigh_classes,
)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["b", "a", "b"], ["a", "b"]),
        (pd.Series(["b", "a", "b"], dtype=pd.CategoricalDtype(["z", "b", "a"])), ["a", "b"]),
        (pl.Series(["b", "a", "b"]), ["a", "b"]),
        (pa.chunked_array([["b"], ["a", "b"]]), ["a", "b"]),
        (np.array([1, -1, 1], object), [-1, 1]),
        (pd.Series([True, False, True], dtype="boolean"), [False, True]),
        ([2.0, 0.0, 2.0], [0.0, 2.0]),
    ],
)
def test_labels_become_positions_in_sorted_classes(y, classes):
    found, codes = read_labels(y, 3)
    assert found.tolist() == classes
    assert_array_equal(codes, [1, 0, 1])
    assert_array_equal(encode_labels(y, 3, found), codes)
    assert_array_equal(classes_from_json(classes_to_json(found)), found, strict=True)


def test_a_class_of_zero_weight_does_not_count():
    classes, codes = read_labels([0, 1, 2], 3, np.array([1.0, 0, 1]))
    assert classes.tolist() == [0, 2]
    assert codes[[0, 2]].tolist() == [0, 1]


def test_balanced_classes_have_equal_weight_and_keep_the_total():
    codes, weights = np.array([0, 0, 1]), np.array([1.0, 5, 2])
    balanced = weigh_classes("balanced", np.array(["a", "b"]), codes, weights)
    assert_allclose(np.bincount(codes, balanced), [4, 4])


@pytest.mark.parametrize(
    ("read", "values", "message"),
    [
        (read_targets, [1, np.nan], "y contains NaN"),
        (read_targets, pd.Series([1, None], dtype="Int64"), "y contains NaN"),
        (read_targets, [1, np.inf], "y contains infinity"),
        (read_targets, ["a", "b"], "must hold numbers"),
        (read_targets, [1, 2, 3], "X has 2 rows, y has 3"),
        (read_targets, np.ones((2, 2)), "1d array"),
        (read_labels, ["a", np.nan], "missing label"),
        (read_labels, ["a", 1], "mixes text and numbers"),
        (read_labels, [0.5, 1], "continuous"),
        (read_labels, [1, 1], "one class"),
        (read_weights, [1, -1], "negative"),
        (read_weights, [0, 0], "zero in every row"),
        (read_weights, [0, np.nan], "sample_weight contains NaN"),
    ],
)
def test_faults_are_named(read, values, message):
    with pytest.raises(ValueError, match=message):
        read(values, 2)


@pytest.mark.parametrize("class_weight", ["even", {"c": 2}, {"a": -1}, {"a": 0}, {"a": np.nan}])
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        weigh_classes(class_weight, np.array(["a", "b"]), np.array([0, 1]), None)


def test_decimals_are_targets_and_intervals_are_classes():
    assert read_targets([decimal.Decimal("1.25"), decimal.Decimal(2)], 2).tolist() == [1.25, 2]
    bands = pd.cut([15, 1, 7, 1], [0, 5, 10, 20])
    classes, codes = read_labels(bands, 4)
    assert classes[codes].tolist() == list(bands)
    assert codes.tolist() == [2, 0, 1, 0]
    assert_array_equal(classes_from_json(classes_to_json(classes)), classes)

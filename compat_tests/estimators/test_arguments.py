"""Arguments that users bring from other libraries."""

from inspect import signature

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from compat_tests.estimators._tables import QUICK, plain
from screening_plugins import ScreeningClassifier, ScreeningRanker, ScreeningRegressor


@pytest.mark.parametrize("kind", [ScreeningClassifier, ScreeningRegressor, ScreeningRanker])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("scale_pos_weight", "class_weight"),
        ("monotone_constraints", "monotonic_cst"),
        ("cat_features", "categorical_features"),
        ("eval_metric", "scoring"),
        ("num_leaves", "max_depth"),
        ("base_margin", "offset"),
    ],
)
def test_a_hosts_argument_gets_an_error_that_names_ours(kind, theirs, ours):
    message = f"{kind.__name__}.*'{theirs}'.*{ours}"
    with pytest.raises(TypeError, match=message):
        kind(**{theirs: 1})
    with pytest.raises(TypeError, match=message):
        kind().fit(*plain(), **{theirs: 1})
    model = kind()
    with pytest.raises(ValueError, match=message):
        model.set_params(max_depth=2, **{theirs: 1})
    assert model.max_depth == "auto"


def test_our_own_arguments_of_the_same_names_are_taken():
    class Leafy(ScreeningRegressor):
        def __init__(self, num_leaves=4):
            super().__init__(early_stopping_rounds=5)
            self.num_leaves = num_leaves

    assert Leafy().set_params(num_leaves=8).get_params() == {"num_leaves": 8}
    assert "eval_set" in signature(ScreeningRegressor.fit).parameters
    with pytest.raises(TypeError, match="early_stopping_rounds to the constructor"):
        ScreeningRegressor().fit(*plain(), early_stopping_rounds=5)


def test_a_generator_seeds_a_fit():
    X, y = plain()
    first, same, other = (
        ScreeningRegressor(random_state=np.random.default_rng(seed), **QUICK | {"subsample": 0.5})
        .fit(X, y)
        .predict(X)
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, same)
    assert (first != other).any()

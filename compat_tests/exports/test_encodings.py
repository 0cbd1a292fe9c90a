"""A threshold on a level's score is a set of levels, in the file, the diagnostics and every host."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import QUICK
from compat_tests.exports._hosts import HOSTS, TOLERANCE, contributions, export, margins
from screening_plugins import ScreeningRegressor, load
from screening_plugins._files import read_document, write_document
from screening_plugins.data import read_table
from screening_plugins.features._category_encoding import CategoryEncoding


def scored_model(n_levels, **settings):
    """A model with level scores, new rows, and their predictions by a fit on the scores as columns."""
    rng = np.random.default_rng(0)
    names = [f"shop {level}" for level in rng.permutation(n_levels + 5)]
    shop = pd.Categorical(names[:n_levels] * 2, names)
    X = pd.DataFrame({"x": rng.normal(size=len(shop)), "shop": shop})
    later = pd.DataFrame({"x": rng.normal(size=n_levels + 6), "shop": pd.Categorical([*names, None], names)})
    schema = read_table(X).schema
    scores = (
        CategoryEncoding(1, rng.normal(size=n_levels), 0.4),
        CategoryEncoding(1, rng.choice([np.nan, 1, 2], n_levels), np.nan),
    )

    def with_scores(frame):
        tables = [dict(zip(schema.categories[1], one.by_code, strict=True)) for one in scores]
        columns = (
            [table.get(s, one.default) for s in frame["shop"]]
            for table, one in zip(tables, scores, strict=True)
        )
        return frame.assign(shop=np.nan, **dict(zip("ab", columns, strict=True)))

    wide = with_scores(X)
    y = np.sin(2 * wide["a"]) + wide["b"].fillna(4) + wide["x"] / 2
    plain = ScreeningRegressor(**QUICK | settings, categorical_features=["shop"]).fit(wide, y)
    model = ScreeningRegressor()
    model._adopt(replace(plain._fitted, schema=schema, columns=scores))
    return model, later, plain.predict(with_scores(later)), plain.feature_importances_


@pytest.fixture(scope="module")
def many():
    return scored_model(33_000)


@pytest.mark.parametrize("host", ["lightgbm", "xgboost"])
def test_every_level_goes_its_way_in_the_host(many, host):
    model, later, expected, _ = many
    exported = export(model, host)
    assert_allclose(margins(exported, host, later), expected, atol=TOLERANCE[host])
    assert_allclose(contributions(exported, host, later[-20:]).sum(axis=(1, 2)), expected[-20:], atol=2e-5)


@pytest.mark.parametrize("host", ["lightgbm", "xgboost"])
def test_encoded_input_holds_the_scores_in_place_of_sets(many, host):
    model, later, expected, _ = many
    exported, X = export(model, host, encoded=True), model.export_input(later).astype(np.float32)
    assert X.shape == (len(later), 4)
    assert_allclose(margins(exported, host, X), expected, atol=2e-5)


def test_catboost_takes_a_few_levels():
    model, later, expected, _ = scored_model(20, tree_type="oblivious", max_depth=2, n_estimators=3)
    assert_allclose(margins(export(model, "catboost"), "catboost", later), expected, atol=1e-12)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("score", [-9.0, 9.0])
def test_a_split_that_parts_no_levels_is_left_out(host, score):
    model, later, _, _ = scored_model(20, tree_type="oblivious", max_depth=2, n_estimators=3)
    alike = CategoryEncoding(1, np.full(20, score), score)
    model._adopt(replace(model._fitted, columns=(alike, model._fitted.columns[1])))
    assert_allclose(margins(export(model, host), host, later), model.predict(later), atol=TOLERANCE[host])


def test_the_scores_are_credited_to_their_column(many):
    model, _, _, importances = many
    assert_allclose(model.feature_importances_, [importances[0], importances[1:].sum()])
    nodes = pd.DataFrame(model.node_diagnostics()).query("not is_leaf")
    assert set(nodes["feature"]) == {"x", "shop"}
    assert_array_equal(nodes["threshold"].isna(), nodes["feature"] == "shop")


def test_the_scores_are_saved_and_checked(tmp_path):
    (model, later, expected, _), path = scored_model(300), tmp_path / "model.json"
    model.save(path)
    assert_array_equal(load(path).predict(later), expected)
    new = later.assign(shop="never seen")
    assert_array_equal(load(path).predict(new), model.predict(new.assign(shop=None)))
    kind, content = read_document(path)
    first, second = content["columns"]
    for edit, fault in [({"column": 0}, "not categorical"), ({"values": [1.0]}, "shape")]:
        write_document(path, kind, content | {"columns": [first | edit, second]})
        with pytest.raises(ValueError, match=fault):
            load(path)

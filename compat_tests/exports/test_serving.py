"""Other libraries' tools, on every kind of model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import QUICK
from compat_tests.exports._hosts import export
from compat_tests.exports._models import FITS, LATER, X, Y, fitted, table
from screening_plugins import RuleRegressor, ScreeningClassifier, ScreeningRegressor


@pytest.fixture(params=FITS)
def model(request):
    return fitted(request.param)


def outputs(model):
    return getattr(model, "predict_proba", model.predict)(LATER)


def test_skops_which_mlflow_saves_with_keeps_the_model(model):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(model)
    loaded = skops.loads(data, trusted=skops.get_untrusted_types(data=data))
    assert_array_equal(outputs(loaded), outputs(model))


@pytest.mark.parametrize("kind", ["trees", "rules"])
def test_shap_adds_up_on_a_catboost_export_with_missing_values(kind):
    shap, rows = pytest.importorskip("shap"), X[["up", "down town"]]
    model = ScreeningRegressor(**QUICK, tree_type="oblivious") if kind == "trees" else RuleRegressor(8)
    exported = export(model.fit(rows, Y), "catboost")
    for background in None, rows[:50]:
        explanation = shap.Explainer(exported, background)(rows)
        assert_allclose(
            explanation.values.sum(axis=1) + explanation.base_values, model.predict(rows), atol=1e-5
        )


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_mapie_gives_sets_of_classes():
    mapie, (rows, y) = pytest.importorskip("mapie.classification"), table(1000, seed=1)
    model, y = ScreeningClassifier(**QUICK).fit(X, np.digitize(Y, [0, 2])), np.digitize(y, [0, 2])
    conformal = mapie.SplitConformalClassifier(model, confidence_level=0.9).conformalize(rows[:500], y[:500])
    assert 0.85 < conformal.predict_set(rows[500:])[1][np.arange(500), y[500:]].mean() < 0.95

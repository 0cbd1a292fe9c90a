"""The recipes of docs/serving.md, on the other kinds of model. The page itself runs with the whole manual."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import BRIEF, QUICK, labels, mixed
from compat_tests.exports._hosts import export
from screening_plugins import (
    ConjunctionFeatures,
    RuleClassifier,
    RuleRegressor,
    ScreeningClassifier,
    ScreeningRanker,
    ScreeningRegressor,
)

X, Y = mixed()
LATER = mixed(50, seed=1)[0].assign(city=lambda rows: rows["city"].cat.rename_categories({"a": "new"}))
POSITIVE = np.exp(Y / 3)
FITS = {
    **{
        loss: lambda loss=loss: ScreeningRegressor(loss=loss, **QUICK).fit(X, POSITIVE)
        for loss in ("absolute_error", "pseudo_huber", "poisson", "gamma", "tweedie")
    },
    "quantile": lambda: ScreeningRegressor(loss="quantile", quantile=0.8, **QUICK).fit(X, Y),
    "targets": lambda: ScreeningRegressor(**QUICK).fit(X, np.c_[Y, POSITIVE]),
    "ranking": lambda: ScreeningRanker(**QUICK).fit(X, np.digitize(Y, [0, 2]), groups=np.arange(400) // 10),
    "two classes": lambda: ScreeningClassifier(**BRIEF).fit(X, labels(Y, 2)),
    "three classes": lambda: ScreeningClassifier(**QUICK).fit(X, labels(Y, 3)),
    "conjunctions": lambda: ScreeningRegressor(
        conjunctions=ConjunctionFeatures(3, 2, validate_with=False), **QUICK
    ).fit(X, Y),
    "rules": lambda: RuleRegressor(4).fit(X, Y),
    "rules of classes": lambda: RuleClassifier(4).fit(X, labels(Y, 3)),
}


@pytest.fixture(scope="module", params=FITS)
def model(request):
    return FITS[request.param]()


def outputs(model):
    return getattr(model, "predict_proba", model.predict)(LATER)


def test_onnx_predicts_as_the_model_or_is_refused(model):
    onnxmltools, onnxruntime = map(pytest.importorskip, ["onnxmltools", "onnxruntime"])
    rows = model.export_input(LATER).astype(np.float32)
    inputs = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, rows.shape[1]]))]
    convert = partial(onnxmltools.convert_lightgbm, initial_types=inputs, zipmap=False)
    if isinstance(model, ScreeningRegressor) and outputs(model).ndim > 1:
        with pytest.raises(NotImplementedError, match="Unsupported"):
            convert(export(model, "lightgbm", encoded=True))
        return
    graph = convert(export(model, "lightgbm", encoded=True))
    found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[-1]
    assert_allclose(found.squeeze(), outputs(model), rtol=1e-5, atol=1e-5)


def test_skops_which_mlflow_saves_with_keeps_the_model(model):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(model)
    loaded = skops.loads(data, trusted=skops.get_untrusted_types(data=data))
    assert_array_equal(outputs(loaded), outputs(model))


def test_shap_adds_up_to_the_margin(model):
    explanation = pytest.importorskip("shap").Explainer(export(model, "lightgbm"))(LATER)
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, model._margins(LATER).T.squeeze()
    )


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
    mapie, (rows, y) = pytest.importorskip("mapie.classification"), mixed(1000, seed=1)
    model, y = ScreeningClassifier(**QUICK).fit(X, np.digitize(Y, [0, 2])), np.digitize(y, [0, 2])
    conformal = mapie.SplitConformalClassifier(model, confidence_level=0.9).conformalize(rows[:500], y[:500])
    assert 0.85 < conformal.predict_set(rows[500:])[1][np.arange(500), y[500:]].mean() < 0.95

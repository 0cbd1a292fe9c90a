"""The graph gives what `predict` does, from the user's own columns, or is refused by name."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import QUICK, plain
from compat_tests.exports._models import FITS, LATER, fitted
from screening_plugins import ScreeningRegressor
from screening_plugins.data import read_table
from screening_plugins.data._dates import DateStyle
from screening_plugins.features._expression import CALENDAR, OPERATIONS, Expression
from screening_plugins.features._graph import Graph
from screening_plugins.features._onnx_times import parsed_input

onnx, onnxruntime = map(pytest.importorskip, ["onnx", "onnxruntime"])
LEVEL = np.arange(120) % 4
DAYS = pd.to_datetime(["1960-01-01", "2020-03-01", "2021-01-01", "2022-01-01"])[LEVEL]


def run(graph, frame):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, inputs = onnxruntime.InferenceSession(graph.SerializeToString(), options), {}
    for one in session.get_inputs():
        column = frame[one.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        is_text = one.type == "tensor(string)"
        values = (
            column.astype(object).fillna("").map(str).to_numpy(object) if is_text else column.to_numpy(float)
        )
        inputs[one.name] = values[:, None]
    return dict(zip([one.name for one in session.get_outputs()], session.run(None, inputs), strict=True))


def stepped(values, name="x"):
    X = pd.DataFrame({name: values})
    return X, ScreeningRegressor(**QUICK).fit(X, np.array([0, 3, 1, 7])[LEVEL])


@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_model_predicts_the_same(kind):
    model = fitted(kind)
    found = run(model.to_onnx(), LATER)
    if hasattr(model, "classes_"):
        assert_array_equal(found["label"], model.predict(LATER))
        assert_allclose(found["probabilities"], model.predict_proba(LATER), rtol=1e-11)
    else:
        assert_allclose(found["prediction"].squeeze(), model.predict(LATER), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("n_levels", [3, 30, 31, 33, 70, 400])
def test_sets_of_any_size_hold_their_levels(n_levels):
    """onnxruntime keeps small and large sets in different ways."""
    rng = np.random.default_rng(n_levels)
    levels = rng.integers(n_levels, size=(2000, 2))
    X = pd.DataFrame({"a": np.char.mod("shop %d", levels[:, 0]), "b": pd.Categorical(levels[:, 1] / 2 - 1)})
    y = rng.normal(size=(n_levels, n_levels))[*levels.T] + np.sin(levels).sum(axis=1)
    model, later = ScreeningRegressor(**QUICK | {"max_depth": 6}).fit(X, y), X.astype({"b": float})
    later.loc[::7, "a"], later.loc[::5, "b"], later.loc[1::11, "b"], later.loc[2::11, "b"] = (
        None,
        np.nan,
        0.25,
        -0.0,
    )
    assert_allclose(run(model.to_onnx(), later)["prediction"][:, 0], model.predict(later), atol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        np.array([20180131, 20180132, 20180133, 7])[LEVEL],
        np.array([0, 1e-37, 1e-36, 1e300])[LEVEL],
        np.array(["a", 1, 2.5, None], object)[LEVEL],
        pd.Categorical(LEVEL % 2 == 0),
        pd.cut(LEVEL, 4),
        DAYS,
    ],
)
def test_columns_that_the_hosts_cannot_read_need_no_encoding(values):
    X, model = stepped(values)
    assert_allclose(run(model.to_onnx(), X)["prediction"][:, 0], model.predict(X), atol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_thresholds_and_their_neighbours_go_the_same_way(container):
    X, y = plain()
    model = ScreeningRegressor(**QUICK).fit(container(X[:, :1].round(1)), y)
    cuts = model.node_diagnostics()["threshold"]
    probes = np.concatenate([np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)])
    found = run(model.to_onnx(), pd.DataFrame({"x0": probes}))["prediction"]
    assert_allclose(found[:, 0], model.predict(probes[:, None]), atol=1e-12)


@pytest.mark.parametrize("name", ["prediction", "Concat_1", "größe, m²"])
def test_any_name_serves(name):
    X, model = stepped(LEVEL, name)
    (found,) = run(model.to_onnx(), X).values()
    assert_allclose(found[:, 0], model.predict(X), atol=1e-12)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (pd.Categorical(2**60 + LEVEL), "as doubles"),
        (np.array(["1", 1, "a", "b"], object)[LEVEL], "like others"),
        (np.array(["", "a", "b", None])[LEVEL], "missing value"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused_by_name(values, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        stepped(values, "odd")[1].to_onnx()
    assert "'odd'" in str(refusal.value)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d.%m.%Y %H:%M"])
def test_times_that_came_as_text_are_given_as_text(pattern):
    X, model = stepped((DAYS + pd.Timedelta(days=20)).strftime(pattern))
    X.loc[0, "x"] = None
    assert_allclose(run(model.to_onnx(), X)["prediction"][:, 0], model.predict(X), atol=1e-12)


def parsed(texts, style):
    graph = Graph(["x"])
    graph.output("seconds", parsed_input(graph, "x", style.kind, style.day_first), float, [1])
    return run(graph.finished({}), pd.DataFrame({"x": texts}))["seconds"][:, 0]


ISO = ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %X+05:30", "%Y-%m-%dT%X-08:00"]


@pytest.mark.parametrize(
    ("style", "patterns"),
    [
        (DateStyle("datetime"), [*ISO, "%Y-%m"]),
        (DateStyle("datetime", True), [*ISO, "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y %H:%M:%S.%f"]),
        (DateStyle("datetime", False), ["%m/%d/%y %H:%M", "%m-%d-%Y"]),
        (DateStyle("duration"), ["%H:%M", "%H:%M:%S.%f"]),
    ],
)
def test_the_graph_reads_times_as_predict_does(style, patterns):
    times = pd.to_datetime(np.random.default_rng(0).integers(-2 * 10**12, 4 * 10**12, 500), unit="ms")
    texts = ["", "N/A", *(text for pattern in patterns for text in times.strftime(pattern))]
    texts.append("00:00" if style.kind == "duration" else "2000-2-29")
    assert_allclose(parsed(texts, style), style.seconds(texts), rtol=0, atol=1e-6)
    assert not len(parsed(np.array([], object), style))


@pytest.mark.parametrize("text", ["01/31/2024", "31 Jan 2024", "31/01/2024 1:30 PM", "45322"])
def test_a_time_in_another_form_stops_the_run(text):
    with pytest.raises(Exception, match="must be text such as 2024-01-31 or 31/01/2024"):
        parsed([text], DateStyle("datetime", True))


@pytest.mark.parametrize("operator", OPERATIONS)
def test_every_operation_gives_the_same_bits(operator):
    odd = [np.nan, 0.0, -0.0, 1.5, -1e12, 1e30, 1e300, -np.inf]
    times = np.random.default_rng(0).uniform(-6e9, 1.4e10, 5000)
    X = pd.DataFrame({"a": np.r_[np.repeat(odd, 8), times], "b": np.r_[np.tile(odd, 8), times[::-1]]})
    X = X[~(X["a"].abs() > 1e12)] if operator in CALENDAR else X
    expression = Expression(operator, tuple(map(Expression.column, range(len(OPERATIONS[operator].trends)))))
    graph = Graph(X)
    inputs = [graph.input(name, float, "") for name in X]
    graph.output("value", expression.formula(inputs.__getitem__), float, [1])
    found = run(graph.finished({}), X)["value"][:, 0]
    assert_array_equal(found, expression.values(read_table(X)))
    if operator in CALENDAR:
        assert_array_equal(
            found[-5000:],
            getattr(
                pd.DatetimeIndex((times // 1).astype(int).astype("datetime64[s]")),
                {"weekday": "day_of_week"}.get(operator, operator),
            ),
        )

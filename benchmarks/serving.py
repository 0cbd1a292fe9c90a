"""Whether ONNX and SHAP agree with `predict` on new rows, and their time a row beside LightGBM's own."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import onnxruntime

from benchmarks._contenders import CONTENDERS, predict
from benchmarks._publish import publish
from benchmarks._splits import load_split
from benchmarks.prediction import seconds
from screening_plugins import RuleClassifier, RuleRegressor

ROWS, EXPLAINED_ROWS = 2000, 40


def fit(folder, name):
    """Our default model, a rule model, LightGBM stopped early, and new rows with gaps in every column."""
    train, test = load_split(folder, name, rows=ROWS)
    rules = (RuleClassifier if train.n_classes else RuleRegressor)(10, 2, n_jobs=1).fit(train.X, train.y)
    ours, peer = (CONTENDERS[key].fit(train) for key in ("trainer", "lightgbm-early"))
    X = test.X.astype(dict.fromkeys(test.X.select_dtypes("bool"), float))
    gaps = np.random.default_rng(0).random(X.shape) < 0.02
    return ours, rules, peer.booster_, test._replace(X=X.mask(gaps))


def served(model, X):
    """A call that predicts X in onnxruntime, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString(), options)
    inputs = {
        one.name: X[[one.name]].astype(object).fillna("").to_numpy()
        if one.type == "tensor(string)"
        else X[[one.name]].to_numpy(float)
        for one in session.get_inputs()
    }
    return lambda: session.run(None, inputs)[-1].squeeze()


def error(found, expected):
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def measure(ours, rules, peer, test):
    X, few, errors = test.X, test.X[:EXPLAINED_ROWS], []
    for model in rules, ours:
        run, found = served(model, X), model.explain(few)
        margins = getattr(model, "decision_function", model.predict)(few)
        sums = found.values.sum(axis=1) + found.base_values
        errors.append((error(run(), predict(model, X, test.n_classes)), error(sums, margins)))
    export, encoded = ours.to_lightgbm(encoded=True), ours.export_input(X)
    calls = {
        "ONNX, µs": run,
        "Its LightGBM export, µs": partial(export.predict, encoded, num_threads=1),
        "LightGBM's own model, µs": partial(peer.predict, X, num_threads=1),
    }
    explanations = {
        "explain, ms": partial(ours.explain, few),
        "Its LightGBM export, ms": partial(
            export.predict, encoded[: len(few)], pred_contrib=True, num_threads=1
        ),
        "LightGBM's own model, ms": partial(peer.predict, few, pred_contrib=True, num_threads=1),
    }
    return {
        **dict(zip(["ONNX error", "SHAP error"], np.max(errors, axis=0).tolist(), strict=True)),
        **{name: 1e6 * seconds(call) / len(X) for name, call in calls.items()},
        **{name: 1e3 * seconds(call) / len(few) for name, call in explanations.items()},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet tables, as for benchmarks.accuracy")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the fitted models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cached = joblib.Memory(arguments.cache, verbose=0).cache(fit)
    names = [path.stem for path in sorted(arguments.data.glob("*.parquet"))]
    raw = [{"Table": name} | measure(*cached(arguments.data, name)) for name in names]
    table = [
        {f"Of {len(raw)} tables": label}
        | {key: float(f"{statistic([row[key] for row in raw]):.2g}") for key in list(raw[0])[1:]}
        for label, statistic in (("Median", np.median), ("Highest", np.max))
    ]
    publish("serving", table, "python -m benchmarks.serving FOLDER", raw=raw)


if __name__ == "__main__":
    main()

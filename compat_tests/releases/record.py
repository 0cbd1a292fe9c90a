"""Records a release: `python -m compat_tests.releases.record`. Commit its folder, and never change it."""

import json
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import screening_plugins as sp
from compat_tests.releases._outputs import outputs, read_rows, search_problem
from compat_tests.releases._surface import list_surface
from screening_plugins.compare import main as command
from screening_plugins.conjunctions import best_conjunction
from screening_plugins.lightgbm import ScreeningCallback as LightGBMCallback
from screening_plugins.xgboost import ScreeningCallback as XGBoostCallback

HERE = Path(__file__).parent


def make_table(random, n_rows, cities):
    return pd.DataFrame(
        {
            "size": random.normal(size=n_rows).round(2),
            "age": np.where(random.random(n_rows) < 0.2, np.nan, random.integers(18, 80, n_rows)),
            "member": random.random(n_rows) < 0.5,
            "city": random.choice(cities, n_rows),
        }
    )


def fit_models(X, y):
    """Every kind of file, and between them every link, kind of split and solver."""
    small = {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.5}
    fixed = {"params": sp.ScreeningParams(), **small}
    high, grade = y > 1, np.array(["low", "mid", "high"])[np.digitize(y, [0, 2])]
    matrix, quick = X[["size", "age"]].to_numpy(), {"max_depth": 2, "learning_rate": 0.7}
    product = np.sin(X["size"] * X["age"].fillna(40) / 20) + y / 10
    continued = sp.ScreeningRegressor(warm_start=True, **fixed).fit(X[:200], y[:200])
    return {
        "continued": continued.set_params(n_estimators=8).fit(X[200:], y[200:]),
        "target_encoded": sp.ScreeningRegressor(max_bins=4, **quick).fit(X, y),
        "quantiles": sp.ScreeningRegressor(loss="quantile", quantile=[0.2, 0.8], **quick).fit(X, y),
        "two_targets": sp.ScreeningRegressor(**quick).fit(X, np.column_stack([y, y**2])),
        "monotone": sp.ScreeningClassifier(monotonic_cst={"size": 1}, **quick).fit(X, high),
        "validated_features": sp.ConjunctionFeatures(4, 3, max_bins=4).fit(X, y),
        "rule_binary": sp.RuleClassifier().fit(X, high),
        "regressor": sp.ScreeningRegressor(max_depth=2, learning_rate=0.7).fit(X, y),
        "poisson": sp.ScreeningRegressor(loss="poisson", **fixed).fit(matrix, y.abs().round()),
        "binary": sp.ScreeningClassifier(conjunctions=sp.ConjunctionFeatures(2, 3, False), **fixed).fit(
            X, high
        ),
        "multiclass": sp.ScreeningClassifier(tree_type="oblivious", **fixed).fit(X, grade),
        "ranker": sp.ScreeningRanker(**fixed).fit(X, high, groups=np.arange(len(y)) // 10),
        "booster": sp.ScreeningBooster(objective="binary", **small).fit(X, high),
        "features": sp.ConjunctionFeatures(4, 3, False, max_bins=4).fit(X, y),
        "derived_features": sp.DerivedFeatures(4).fit(X, product),
        "derived_regressor": sp.ScreeningRegressor(features="auto", **quick).fit(X, product),
        "rule_regressor": sp.RuleRegressor(4, max_bins=4).fit(X, y),
        "rule_multiclass": sp.RuleClassifier(4, max_bins=4).fit(X, grade),
        "rule_tilted": sp.RuleClassifier(4, 2, "corrective", radius=8, max_bins=4).fit(X, high),
    }


def save_from_the_command(path, table):
    with tempfile.TemporaryDirectory() as folder, suppress(SystemExit):
        table.to_csv(source := Path(folder, "table.csv"), index=False)
        command(["fit", str(source), "--target", "y", "--missing", "age=18", "--save", str(path)])


def save_screened_hosts(folder, X, y):
    """A screened host model carries its history, which `from_model` must go on reading."""
    first, second, params = XGBoostCallback(), LightGBMCallback(), {"max_depth": 2, "learning_rate": 0.7}
    xgboost.train(params, xgboost.DMatrix(X, y), 200, callbacks=[first]).save_model(folder / "xgboost.json")
    booster = lightgbm.train(params | {"verbose": -1}, lightgbm.Dataset(X, y), 200, callbacks=[second])
    booster.save_model(folder / "lightgbm.txt")
    write_json(folder / "histories.json", {"xgboost": first.history_, "lightgbm": second.history_})


def write_json(path, content):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main():
    project = tomllib.loads((HERE.parent.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    folder = HERE / project["version"]
    for name in ("saved", "hosts"):
        (folder / name).mkdir(parents=True)
    (folder / "signatures.txt").write_text("\n".join(list_surface()) + "\n", encoding="utf-8")

    random, cities = np.random.default_rng(0), ["Lima", "Oslo", "Pune", "Accra", "Kraków", "Perth"]
    X = make_table(random, 400, cities)
    y = (
        X["size"]
        + 2 * (X["member"] & X["city"].isin(cities[1:3]))
        + X["age"].isna()
        + random.normal(0, 0.3, 400)
    )
    write_json(folder / "rows.json", make_table(random, 30, [*cities, "unseen", None]).to_dict("list"))
    rows = read_rows(folder)
    certificates = {
        "correlation_certificate": best_conjunction(*search_problem(rows)),
        "newton_certificate": best_conjunction(*search_problem(rows), hessians=np.ones(len(rows))),
    }
    for name, model in (fit_models(X, y) | certificates).items():
        model.save(folder / "saved" / f"{name}.json")
    save_from_the_command(folder / "saved" / "TableModel.json", X.assign(y=np.where(y > 1, "high", "low")))
    write_json(
        folder / "outputs.json", {path.stem: outputs(path, rows) for path in sorted(folder.glob("saved/*"))}
    )
    save_screened_hosts(folder / "hosts", X[["size", "age"]], y)


if __name__ == "__main__":
    main()

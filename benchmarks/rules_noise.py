"""How often the default rule models find a rule in pure noise, and what they return for two planted rules."""

import argparse

import numpy as np
from sklearn.base import is_classifier

from benchmarks._publish import publish
from screening_plugins import RuleClassifier, RuleRegressor

N_ROWS, N_COLUMNS = 600, 4


def table(random, n_rows=N_ROWS, n_columns=N_COLUMNS):
    """Half the columns are continuous, and half hold a few whole numbers."""
    X = random.normal(size=(n_rows, n_columns))
    X[:, n_columns // 2 :] = X[:, n_columns // 2 :].round()
    return X


def noises(random):
    """Each is a model and the arguments of its `fit`."""
    X, n, normal = table(random), N_ROWS, random.normal(size=N_ROWS)
    coins, rare, group = random.random(n) < 0.5, np.arange(n) < 0.03 * n, np.arange(n) // 10
    thrice, shared = np.arange(n) // 3, X.copy()
    shared[:, ::2] = X[group, ::2]
    return {
        "coin flips": (RuleClassifier(), {"X": X, "y": coins}),
        "3% positives": (RuleClassifier(), {"X": X, "y": rare}),
        "3% positives, balanced": (RuleClassifier(class_weight="balanced"), {"X": X, "y": rare}),
        "four classes": (RuleClassifier(), {"X": X, "y": random.integers(4, size=n)}),
        "normal": (RuleRegressor(), {"X": X, "y": normal}),
        "Student's t, 2 degrees of freedom": (RuleRegressor(), {"X": X, "y": random.standard_t(2, n)}),
        "log-normal": (RuleRegressor(), {"X": X, "y": np.exp(1.5 * normal)}),
        "spread that grows with a column": (RuleRegressor(), {"X": X, "y": normal * np.exp(X[:, 0] / 2)}),
        "coin flips, log-normal weights": (
            RuleClassifier(),
            {"X": X, "y": coins, "sample_weight": np.exp(2 * normal)},
        ),
        "normal, 1% of weights 100": (
            RuleRegressor(),
            {"X": X, "y": normal, "sample_weight": np.where(np.arange(n) % 100, 1, 100)},
        ),
        "each row three times": (RuleClassifier(), {"X": X[thrice], "y": coins[thrice]}),
        "groups of ten": (
            RuleRegressor(),
            {"X": shared, "y": normal + random.normal(size=n)[group], "groups": group},
        ),
    }


def false_rules(n_runs):
    outcomes = {}
    for seed in range(n_runs):
        for name, (model, arguments) in noises(np.random.default_rng(seed)).items():
            model.set_params(n_jobs=1).fit(**arguments)
            outcomes.setdefault(name, []).append(
                (bool(model.rules_), not model.rules_ and model.stop_.certified)
            )
    outcomes["all"] = [outcome for runs in outcomes.values() for outcome in runs]
    return [
        {"noise": name, "fits": len(runs), "with a rule": found, "no rule, certified": certified}
        for name, runs in outcomes.items()
        for found, certified in [np.sum(runs, axis=0).tolist()]
    ]


def planted(n_runs):
    rows = []
    for model in (RuleClassifier(n_jobs=1), RuleRegressor(n_jobs=1)):
        sizes, strays = [], 0
        for seed in range(n_runs):
            random = np.random.default_rng(seed)
            X = table(random, 3000, 12)
            signal = 2.0 * ((X[:, 0] > 0.5) & (X[:, 6] <= 0)) - 2.0 * (
                (X[:, 1] > -0.37) & (X[:, 2] <= 0.8) & (X[:, 7] > 0)
            )
            model.fit(
                X,
                signal + random.logistic(size=3000) > 0
                if is_classifier(model)
                else signal + random.normal(size=3000),
            )
            sizes.append(len(model.rules_))
            strays += any(c.column not in (0, 1, 2, 6, 7) for rule in model.rules_ for c in rule.conditions)
        rows.append(
            {"model": type(model).__name__, "fits": n_runs, "with two rules": sizes.count(2)}
            | {"most rules": max(sizes), "with a noise column": strays}
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    n_runs = parser.parse_args().runs
    command = f"python -m benchmarks.rules_noise --runs {n_runs}"
    *kinds, total = false_rules(n_runs)
    publish("rules_noise", [total], command, raw=kinds)
    publish("rules_planted", planted(n_runs), command)


if __name__ == "__main__":
    main()

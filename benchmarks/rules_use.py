"""Where rules help: CatBoost with their columns, with `validate_with`, and the rule model against RuleFit."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from joblib import Memory
from scipy.special import logit
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression

from benchmarks._planted import planted_rules
from benchmarks._publish import publish
from benchmarks._tables import CHOOSE, TEST_SHARE, load_split, load_table, table_names
from screening_plugins import ConjunctionFeatures, RuleClassifier, RuleRegressor
from screening_plugins.compare._sample import Sample

QUIET = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
# Validation fits CatBoost seven times a table, so it gets a quicker CatBoost and fewer rows, on both sides.
QUICK = {"iterations": 150, "learning_rate": 0.1, "border_count": 32, "one_hot_max_size": 64}
VALIDATION_ROWS, RULEFIT_ROWS, TEST_ROWS = 2000, 4000, 8000


def sample_split(folder, name, n_train):
    """Fitting is slow and testing is not, so the test takes many of the rows that training leaves."""
    table = load_table(folder, name)
    train, test = table.split(max(len(table) - n_train, round(TEST_SHARE * len(table))), 0)
    return train, test.take(np.arange(min(len(test), TEST_ROWS)))


def predictions(model, sample, X):
    return model.predict_proba(X) if sample.n_classes else model.predict(X)


def catboost_for(sample, settings):
    estimator = CatBoostClassifier if sample.n_classes else CatBoostRegressor
    return estimator(cat_features=sample.categorical, **QUIET, **settings)


def with_text_categories(sample):
    """CatBoost refuses a missing category."""
    text = sample.X.select_dtypes("category").astype(object).fillna("missing").astype(str)
    return Sample(sample.X.assign(**text.astype("category")), sample.y, sample.n_classes)


def catboost_loss(train, test, settings):
    return test.loss(predictions(catboost_for(train, settings).fit(train.X, train.y), test, test.X))


def extended(features, *samples):
    return [Sample(features.transform(sample.X), sample.y, sample.n_classes) for sample in samples]


def planted_split(n_gates, seed):
    gates, y, _ = planted_rules(6200, n_gates, seed)
    table = Sample(pd.DataFrame(gates.astype(np.uint8)).add_prefix("g"), y, 2)
    return table.take(np.arange(1200)), table.take(np.arange(1200, 6200))


def structure(folder, cached):
    problems = {
        f"planted rules, {n_gates} gates": [planted_split(n_gates, seed) for seed in range(3)]
        for n_gates in (64, 512)
    }
    problems["tic_tac_toe"] = [load_split(folder, "tic_tac_toe", split) for split in range(3)]
    table, raw = [], []
    for name, splits in problems.items():
        losses = []
        for train, test in splits:
            features = ConjunctionFeatures(n_jobs=1).fit(train.X, train.y)
            pairs = (train, test), extended(features, train, test)
            losses.append([cached(catboost_loss)(*pair, {}) for pair in pairs])
            raw.append({"table": name, "plain": losses[-1][0], "with rules": losses[-1][1]})
        plain, helped = np.mean(losses, axis=0).tolist()
        table.append(
            {"table": name, "log loss": plain, "with rules": helped, "change": f"{helped / plain - 1:+.1%}"}
        )
    return table, raw


def validated(folder, cached):
    table = []
    for name in table_names(folder):
        if name == "tic_tac_toe":
            continue
        train, test = map(with_text_categories, sample_split(folder, name, VALIDATION_ROWS))
        features = ConjunctionFeatures(validate_with=catboost_for(train, QUICK), n_jobs=1).fit(
            train.X, train.y
        )
        plain = cached(catboost_loss)(train, test, QUICK)
        helped = cached(catboost_loss)(*extended(features, train, test), QUICK) if features.rules_ else plain
        figures = features.validation_
        table.append(
            {"table": name, "validation ratio": figures.loss_with / figures.loss_without}
            | {"columns kept": len(features.rules_), "test ratio": helped / plain}
        )
        print(table[-1], flush=True)
    return [
        *table,
        {"table": "geometric mean", "test ratio": gmean([row["test ratio"] for row in table])},
    ], ()


def fit_seconds(model, X, y):
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def rulefit(train, test):
    """RuleFit takes only numbers, so it gets one-hot categories and median values for the missing."""
    from imodels import RuleFitClassifier, RuleFitRegressor

    numbers = pd.get_dummies(pd.concat([train.X, test.X])).astype(float)
    X, X_test = np.split(numbers.fillna(numbers[: len(train)].median()).fillna(0).to_numpy(), [len(train)])
    model = (RuleFitClassifier if train.n_classes else RuleFitRegressor)(max_rules=30, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        seconds = fit_seconds(model, X, train.y)
        answers = [predictions(model, test, X_test)]
        if train.n_classes:
            # Its probabilities can be far too timid, so it may also answer with recalibrated ones.
            scores, test_scores = (
                logit(model.predict_proba(rows)[:, 1:].clip(1e-12, 1 - 1e-12)) for rows in (X, X_test)
            )
            answers.append(LogisticRegression(C=100).fit(scores, train.y).predict_proba(test_scores))
    return min(map(test.loss, answers)), seconds


def against_rulefit(folder, cached):
    table = []
    for name in table_names(folder):
        train, test = sample_split(folder, name, RULEFIT_ROWS)
        if train.n_classes > 2:
            continue  # RuleFit takes two classes at most.
        model = (RuleClassifier if train.n_classes else RuleRegressor)(max_rules=30, n_jobs=1)
        seconds, loss = fit_seconds(model, train.X, train.y), test.loss(predictions(model, test, test.X))
        peer_loss, peer_seconds = cached(rulefit)(train, test)
        table.append(
            {"table": name, "loss": loss, "RuleFit's": peer_loss, "loss ratio": loss / peer_loss}
            | {"seconds": seconds, "RuleFit's seconds": peer_seconds, "time ratio": seconds / peer_seconds}
        )
        print(table[-1], flush=True)
    groups = {"all": table, "the held-out tables": [row for row in table if row["table"] not in CHOOSE]}
    means = [
        {"table": f"geometric mean, {name}"}
        | {key: gmean([row[key] for row in rows]) for key in ("loss ratio", "time ratio")}
        for name, rows in groups.items()
    ]
    return [*table, *means], ()


def main():
    studies = {"structure": structure, "validated": validated, "rulefit": against_rulefit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", help="a folder of Parquet tables; OpenML by default")
    parser.add_argument("--cache", help="a folder that keeps the peers' results between runs")
    arguments = parser.parse_args()
    table, raw = studies[arguments.study](arguments.data, Memory(arguments.cache, verbose=0).cache)
    command = f"python -m benchmarks.rules_use {arguments.study} --data DIR"
    publish(f"rules_{arguments.study}", table, command, raw=raw)


if __name__ == "__main__":
    main()

"""What the benchmarks of rules share: their splits, the loss, and the peers, each on one thread."""

import json
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks._tables import TEST_SHARE, load_table

TEST_ROWS = 8000
LEVELS = 32  # of a column, the most frequent, as the rule models have


class Result(NamedTuple):
    loss: float
    rules: int
    conditions: int
    seconds: float


def tabarena_tables(folder, tasks=("binary", "multiclass", "regression")):
    index = json.loads((Path(folder) / "datasets.json").read_text(encoding="utf-8"))
    return sorted(entry["name"] for entry in index if "tabarena" in entry and entry["task"] in tasks)


def sample_split(folder, name, n_train):
    """Fitting is slow and testing is not, so the test takes many of the rows that training leaves."""
    table = load_table(folder, name)
    train, test = table.split(max(len(table) - n_train, round(TEST_SHARE * len(table))), 0)
    return train, test.take(np.arange(min(len(test), TEST_ROWS)))


def loss_on(sample, predicted):
    """Log loss, or RMSE."""
    if sample.n_classes:
        return float(log_loss(sample.y, predicted, labels=np.arange(sample.n_classes)))
    return float(root_mean_squared_error(sample.y, predicted))


def predictions(model, sample, X):
    return model.predict_proba(X) if sample.n_classes else model.predict(X)


def fit_seconds(model, X, y):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y)
    return time.process_time() - start


def _on_numbers(model, train, test):
    """Test loss and seconds of a model that needs one-hot categories, and medians for the missing."""
    both = pd.concat([train.X, test.X])
    for name in both.select_dtypes("category"):
        both[name] = both[name].cat.set_categories(train.X[name].value_counts().index[:LEVELS])
    numbers = pd.get_dummies(both).astype(float)
    X, X_test = np.split(numbers.fillna(numbers[: len(train)].median()).fillna(0).to_numpy(), [len(train)])
    seconds = fit_seconds(model, X, train.y)
    answers = [predictions(model, test, X_test)]
    if train.n_classes:
        # Its probabilities can be far too timid or too bold, so it may also answer with recalibrated ones.
        for clip in (1e-12, 1e-2):
            scores, test_scores = (
                logit(model.predict_proba(rows)[:, 1:].clip(clip, 1 - clip)) for rows in (X, X_test)
            )
            answers.append(LogisticRegression(C=100).fit(scores, train.y).predict_proba(test_scores))
    return min(loss_on(test, answer) for answer in answers), seconds


def rulefit(train, test, max_rules):
    """A linear term counts as a rule of one condition."""
    from imodels import RuleFitClassifier, RuleFitRegressor

    model = (RuleFitClassifier if train.n_classes else RuleFitRegressor)(max_rules=max_rules, random_state=0)
    loss, seconds = _on_numbers(model, train, test)
    n_linear = int(np.count_nonzero(model.coef)) - len(model.rules_)
    n_conditions = sum(str(rule).count(" and ") + 1 for rule in model.rules_)
    return Result(loss, len(model.rules_) + n_linear, n_conditions + n_linear, seconds)


def figs(train, test, max_rules):
    """FIGS calls each split a rule, and a split is one condition."""
    from imodels import FIGSClassifier, FIGSRegressor

    model = (FIGSClassifier if train.n_classes else FIGSRegressor)(max_rules=max_rules, random_state=0)
    loss, seconds = _on_numbers(model, train, test)
    return Result(loss, model.complexity_, model.complexity_, seconds)


def ebm(train, test):
    """With two of its 14 outer bags, which would take a minute a table."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if train.n_classes else ExplainableBoostingRegressor
    model = kind(outer_bags=2, n_jobs=1, random_state=0)
    seconds = fit_seconds(model, train.X, train.y)
    with warnings.catch_warnings(action="ignore"):
        return Result(loss_on(test, predictions(model, test, test.X)), 0, 0, seconds)

"""The table of rules, the plot, and the rules that fired."""

import numpy as np
import pandas as pd
import pytest

from compat_tests.conjunctions._tables import mixed_table
from screening_plugins import RuleClassifier, RuleRegressor


def test_figures_are_those_of_pandas():
    (X, _, y), (X_test, _, y_test) = mixed_table(), mixed_table(seed=1)
    weights = 1 + np.arange(len(y)) % 3
    model = RuleClassifier(class_weight={0: 1, 1: 5}).fit(X, y, weights)
    assert model.rules_
    for row in model.rules_table(X_test, y_test):
        holds, test_holds = X.eval(row["rule"]), X_test.eval(row["rule"])
        rate, test_rate = np.average(y[holds], weights=weights[holds]), y_test[test_holds].mean()
        assert (row["rows"], row["held_out_rows"]) == (holds.sum(), test_holds.sum())
        assert (row["target_mean"], row["held_out_target_mean"]) == pytest.approx((rate, test_rate))
        lifts = rate / np.average(y, weights=weights), test_rate / y_test.mean()
        assert (row["lift"], row["held_out_lift"]) == pytest.approx(lifts)
        assert f"{test_rate:.1%}" in model.summary(X_test, y_test)


def test_held_out_figures_are_of_the_latest_rows_and_only_for_rules_found_without_them():
    X = np.random.default_rng(0).random((1000, 2)) < 0.5
    time = np.arange(1000)
    y = 1 + 2.0 * X[:, 0] + (time >= 800) * 4 * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 1000)
    rows = {row["rule"]: row for row in RuleRegressor().fit(X, y, time=time).rules_table()}
    assert rows["x0"]["held_out_target_mean"] == pytest.approx(y[800:][X[800:, 0]].mean())
    assert rows["x1"]["held_out_target_mean"] is None


def test_the_rules_that_fired_add_up_to_the_prediction():
    X, logit, _ = mixed_table(200)
    model = RuleRegressor().fit(X, logit)
    sums = [model.intercept_ + sum(rule.coefficient for rule in rules) for rules in model.rules_fired(X)]
    assert sums == pytest.approx(model.predict(X))
    assert sums == pytest.approx(logit, abs=0.01)


def test_integer_labels_name_their_columns():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=[2024, 2, 0])
    assert str(RuleRegressor(1).fit(X, X[2024] > 0).rules_[0]) == "`2024` > 0"


def test_the_plot_shows_names_as_text():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, _, y = mixed_table()
    model = RuleClassifier().fit(X.rename(columns={"member": r"$\nonsense$"}), y + (y & (X.age > 24)))
    figure = model.plot_rules(of_class=1)
    figure.canvas.draw()
    pyplot.close(figure)
    assert [bar.get_width() for bar in figure.axes[0].patches] == [
        rule.coefficient[1] for rule in model.rules_
    ]
    assert any(r"$\nonsense$" in label.get_text() for label in figure.axes[0].get_yticklabels())

"""`scoring=`, against scikit-learn's scorers on the fitted model."""

import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import f1_score, get_scorer, make_scorer, r2_score, roc_auc_score

from screening_plugins import ScreeningClassifier, ScreeningRegressor, load
from screening_plugins.selection._paired import paired_gain

QUICK = {"learning_rate": 0.3, "max_depth": 3, "n_jobs": 1}
X, CODES = make_classification(900, 6, n_informative=4, weights=[0.7], flip_y=0.1, random_state=0)
LABELS, WEIGHTS = np.array(["no", "yes"])[CODES], np.random.default_rng(0).uniform(0.2, 3, 900)


def with_validation(model, X, y):
    return model.fit(
        X[:500], y[:500], WEIGHTS[:500], X_val=X[500:], y_val=y[500:], sample_weight_val=WEIGHTS[500:]
    )


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    "scoring", ["roc_auc", "accuracy", "neg_log_loss", make_scorer(f1_score, pos_label="no")]
)
def test_a_classifiers_held_out_score_is_the_scorers_own(scoring, class_weight):
    model = with_validation(
        ScreeningClassifier(scoring=scoring, class_weight=class_weight, **QUICK), X, LABELS
    )
    expected = get_scorer(scoring)(model, X[500:], LABELS[500:], sample_weight=WEIGHTS[500:])
    assert model.held_out_score_ == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_regressors_held_out_score_is_in_the_units_of_y_and_is_saved(loss, tmp_path):
    X, y = make_friedman1(900, 5, random_state=0)
    model = with_validation(ScreeningRegressor(loss=loss, scoring="neg_mean_absolute_error", **QUICK), X, y)
    expected = -np.average(abs(model.predict(X[500:]) - y[500:]), weights=WEIGHTS[500:])
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").held_out_score_ == model.held_out_score_ == pytest.approx(expected)


def test_the_scorer_decides_the_stop():
    def spread_of_two(model, X, y):
        return -abs(model.predict(X).std() - 2)

    X, y = make_friedman1(600, 5, random_state=0)
    model = ScreeningRegressor(scoring=spread_of_two, max_depth=3, learning_rate=0.05).fit(
        np.tile(X, (2, 1)), np.tile(y, 2)
    )
    assert model.predict(X).std() == pytest.approx(2, abs=0.6)
    assert y.std() > 4.5


def test_without_a_scorer_the_score_is_the_negative_loss():
    model = ScreeningClassifier(**QUICK).fit(X, LABELS)
    assert model.held_out_score_ == -model.held_out_loss_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "auc"}, "not a valid scoring value"),
        ({"scoring": ["roc_auc"]}, "one scikit-learn scorer"),
        ({"scoring": roc_auc_score}, "make_scorer"),
        ({"scoring": "f1"}, "pos_label"),
        ({"scoring": lambda model, X, y: 0.0}, "takes no sample_weight"),
        ({"scoring": lambda model, X, y, sample_weight: X[:, 0].sum()}, "has no columns"),
        ({"scoring": "roc_auc", "params": "off"}, "default params"),
    ],
)
def test_what_cannot_be_scored_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ScreeningClassifier(**options, **QUICK).fit(X, LABELS, WEIGHTS)


def test_the_paired_test_counts_a_cluster_of_copies_once():
    gains = np.random.default_rng(0).normal(size=200)
    found = paired_gain(np.repeat(gains, 5), clusters=np.repeat(np.arange(200), 5))
    assert found == pytest.approx((gains.mean(), gains.std(ddof=1) / 200**0.5))


def test_an_output_that_the_scorer_overlooks_is_still_learned():
    X, y = make_friedman1(400, 5, random_state=0)
    scoring = make_scorer(lambda y, predicted: r2_score(y[:, 0], predicted[:, 0]))
    model = ScreeningRegressor(scoring=scoring, **QUICK).fit(X, np.column_stack([y, -y]))
    assert r2_score(-y, model.predict(X)[:, 1]) > 0.8


@pytest.mark.parametrize(("scoring", "least"), [("neg_log_loss", -0.7), ("roc_auc_ovr", 0.8)])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_may_have_no_held_out_row(scoring, least, n_classes):
    y = np.where(X[:, 0] > 1, n_classes - 1, 1 + CODES)
    y[0] = 0
    model = ScreeningClassifier(scoring=scoring, **QUICK).fit(X[:400], y[:400])
    assert least < model.held_out_score_ <= 1


def test_a_score_that_is_never_defined_is_refused():
    with pytest.raises(ValueError, match="NaN on the held-out rows"):
        ScreeningClassifier(scoring="roc_auc", **QUICK).fit(
            X, CODES, X_val=X[CODES > 0], y_val=CODES[CODES > 0]
        )


@pytest.mark.filterwarnings("error")
def test_the_first_rounds_lack_of_precision_is_not_the_users_concern():
    assert ScreeningClassifier(scoring="precision", **QUICK).fit(X, CODES).held_out_score_ > 0.7

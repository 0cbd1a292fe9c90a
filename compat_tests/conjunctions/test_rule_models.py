"""The three solvers, against general-purpose optimisers on an explicit dictionary."""

from itertools import combinations

import numpy as np
import pytest
from scipy import optimize
from scipy.special import expit, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from compat_tests.conjunctions._tables import flags, mixed_table, texts
from screening_plugins import RuleClassifier, RuleRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The gap is still")  # passes are capped to save time
FRANK_WOLFE = ["corrective", "pairwise"]


def rule_columns(model, X):
    return np.column_stack([X.eval(text) for text in texts(model)]).astype(float)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_newton_coefficients_are_the_ridge_solution(n_classes):
    X, logit, y = mixed_table()
    X = X.drop(columns="income")
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    y = {0: logit + y, 2: y, 3: y + (y & (X.age > 20))}[n_classes]
    if n_classes:
        model, peer = RuleClassifier(max_rules=6, l2=2.0), LogisticRegression(C=0.5, tol=1e-10)
    else:
        model, peer = RuleRegressor(max_rules=6, l2=2.0), Ridge(alpha=2.0)
    model.fit(X, y, weights)
    peer.fit(rule_columns(model, X), y, weights)
    coefficients = np.array([rule.coefficient for rule in model.rules_])
    assert coefficients == pytest.approx(np.squeeze(peer.coef_.T), abs=2e-3)
    if n_classes:
        assert model.predict_proba(X) == pytest.approx(peer.predict_proba(rule_columns(model, X)), abs=1e-3)


def test_the_estimated_ridge_shrinks_noise_and_spares_signal():
    random = np.random.default_rng(0)
    X = flags(3400, 12)
    truth = 2.0 * (X[:, 0] & X[:, 1] & X[:, 2])
    y = truth + random.normal(size=len(X))
    estimated, fixed = (RuleRegressor(alpha=None, l2=l2).fit(X[:400], y[:400]) for l2 in (None, 1))
    errors = [np.mean((model.predict(X[400:]) - truth[400:]) ** 2) for model in (estimated, fixed)]
    assert errors[0] < errors[1] / 4
    assert (texts(estimated)[0], estimated.rules_[0].coefficient) == (
        "x0 and x1 and x2",
        pytest.approx(2, 0.2),
    )


def test_weights_that_are_shares_give_the_unweighted_model():
    X, _, y = mixed_table()
    plain, shares = (RuleClassifier(6).fit(X, y, weights) for weights in (None, np.full(len(y), 2.0**-10)))
    assert shares.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=1e-6)


def tilted_risk(margins, y, temperature):
    """Margins have one column a class, or one for the second of two."""
    margins = np.column_stack([0 * margins, margins]) if margins.shape[1] == 1 else margins
    losses = logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
    return temperature * (logsumexp(losses / temperature) - np.log(len(y)))


def least_risk(X, y, n_outputs, temperature, radius):
    subsets = [list(subset) for size in range(3) for subset in combinations(range(X.shape[1]), size)]
    atoms = np.column_stack([X[:, subset].all(axis=1) / (1 + len(subset)) for subset in subsets])
    atoms = np.hstack([atoms, -atoms])
    size = atoms.shape[1] * n_outputs
    return optimize.minimize(
        lambda masses: tilted_risk(atoms @ masses.reshape(-1, n_outputs), y, temperature),
        np.zeros(size),
        method="SLSQP",
        bounds=[(0, None)] * size,
        constraints=optimize.LinearConstraint(np.ones(size), ub=radius),
        tol=1e-10,
    ).fun


@pytest.mark.parametrize(("n_classes", "temperature", "radius"), [(2, 1, 3), (2, 0.3, 30), (3, 2, 8)])
def test_the_gap_bounds_the_distance_to_the_optimum(n_classes, temperature, radius):
    X = flags(120, 3)
    y = (X[:, 0] * (1 + X[:, 1]) + (np.random.default_rng(1).random(120) < 0.2)) % n_classes
    least = least_risk(X, y, 1 if n_classes == 2 else n_classes, temperature, radius)
    for solver in FRANK_WOLFE:
        for max_passes in (2, 6, 400):
            settings = {"temperature": temperature, "radius": radius, "max_passes": max_passes, "tol": 1e-3}
            model = RuleClassifier(30, 2, solver, negations=False, **settings).fit(X, y)
            factor = 1 + 1 / temperature
            risk = tilted_risk(model.decision_function(X).reshape(120, -1) / factor, y, temperature)
            cost = sum((1 + len(rule.conditions)) * np.abs(rule.coefficient).sum() for rule in model.rules_)
            assert least - 1e-7 <= risk <= least + model.gap_ + 1e-7
            assert (cost + np.abs(model.intercept_).sum()) / factor <= radius * (1 + 1e-9)
            assert model.n_passes_ <= max_passes
        assert model.gap_ <= 1e-3
        assert model.verify(X, y)


@pytest.mark.parametrize("solver", ["newton", *FRANK_WOLFE])
@pytest.mark.parametrize("temperature", [0.25, 4])
@pytest.mark.parametrize("shares", [[[8, 2], [3, 7]], [[6, 3, 1], [2, 2, 6]]])
def test_probabilities_are_calibrated_at_any_temperature(solver, temperature, shares):
    X = np.repeat([[0], [1]], len(shares[0]), axis=0)
    y, weights = np.tile(range(len(shares[0])), 2), 1000 * np.ravel(shares)
    settings = {"alpha": None, "l2": 1} if solver == "newton" else {"radius": 20, "tol": 2e-3}
    model = RuleClassifier(solver=solver, temperature=temperature, **settings).fit(X, y, weights)
    assert model.predict_proba([[0], [1]]) == pytest.approx(np.divide(shares, 10), abs=3e-3)


@pytest.mark.parametrize("solver", FRANK_WOLFE)
def test_the_chosen_radius_follows_the_signal(solver):
    X = flags(600, 4)
    clean, noise = X[:, 0] & X[:, 1], np.random.default_rng(1).random(600) < 0.5
    fits = [RuleClassifier(5, 2, solver, max_passes=30).fit(X, y) for y in (clean, noise)]
    assert fits[0].radius_ > 2 * fits[1].radius_
    assert fits[0].score(X, clean) == 1
    assert all(len(fit.rules_) <= 5 for fit in fits)


@pytest.mark.parametrize("solver", ["newton", *FRANK_WOLFE])
def test_regression_does_not_depend_on_the_units_of_y(solver):
    X = flags()
    y = 2.0 * (X[:, 0] & X[:, 1]) - (X[:, 2] & X[:, 3]) + np.random.default_rng(1).normal(0, 0.1, 400)
    settings = {} if solver == "newton" else {"radius": 12, "max_passes": 40}
    plain = RuleRegressor(12, 2, solver, **settings).fit(X, y)
    assert plain.score(X, y) > 0.9
    for scale, shift in [(1e-9, 0), (1e3, 1e9)]:
        moved = RuleRegressor(12, 2, solver, **settings).fit(X, y * scale + shift)
        assert (moved.predict(X) - shift) / scale == pytest.approx(plain.predict(X), abs=1e-3)


def test_a_cold_temperature_does_not_overflow():
    X, logit, _ = mixed_table(100)
    model = RuleRegressor(solver="corrective", temperature=1e-4, radius=50, max_passes=20).fit(X, logit)
    assert np.abs(model.predict(X) - logit).max() < np.abs(logit - logit.mean()).max()


def test_parity_is_learnt_though_no_part_of_it_shows():
    X = flags(300, 4)
    y = X[:, 0] ^ X[:, 1] ^ X[:, 2]
    assert RuleClassifier().fit(X, y).score(X, y) == 1


def test_balanced_classes_weigh_the_same():
    X, y = np.zeros((40, 1)), np.arange(40) < 4
    assert RuleClassifier(class_weight="balanced").fit(X, y).predict_proba(X[:1])[0] == pytest.approx(0.5)


def test_the_table_of_rules_reproduces_the_predictions():
    X, _, y = mixed_table()
    X = X.drop(columns="income")
    model = RuleClassifier(max_rules=4).fit(X, y)
    logit = model.intercept_ + sum(row["coefficient"] * X.eval(row["rule"]) for row in model.rules_table())
    assert model.predict_proba(X)[:, 1] == pytest.approx(expit(logit).to_numpy())
    rule, line = model.rules_[0], model.summary().splitlines()[2]
    for text in (line, repr(rule)):
        assert all(part in text for part in (str(rule), f"{rule.coefficient:+.4g}", f"{rule.support:.1%}"))


def test_several_classes_predict_by_softmax():
    X = flags()
    y = np.array(["a", "b", "c"])[X[:, 0] * (1 + X[:, 1])]
    model = RuleClassifier().fit(X, y)
    assert np.array_equal(model.predict(X), y)
    assert model.predict_proba(X) == pytest.approx(softmax(model.decision_function(X), axis=1))
    assert model.summary().lstrip().startswith("log-odds of a, b, c  support")


@pytest.mark.parametrize("solver", FRANK_WOLFE)
def test_running_out_of_passes_is_warned_about(solver):
    X, _, y = mixed_table()
    with pytest.warns(ConvergenceWarning, match="max_passes=3"):
        model = RuleClassifier(solver=solver, radius=40, max_passes=3).fit(X, y)
    assert model.gap_ > model.tol


@pytest.mark.parametrize(
    "setting",
    [{"radius": 5}, {"solver": "sgd"}, {"max_rules": 10**6}, {"max_degree": 10**3}, {"temperature": 0}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        RuleClassifier(**setting).fit(flags(), flags()[:, 0])

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from screening_plugins import losses
from screening_plugins.native import _core as native

pytestmark = pytest.mark.native

CASES = [
    losses.SquaredError(),
    losses.Logistic(),
    losses.Logistic(parameter=0.7),
    losses.Softmax(n_outputs=4, hessian_scale=2.0),
    losses.Poisson(hessian_scale=np.exp(0.7)),
    losses.Gamma(),
    losses.Tweedie(parameter=1.3),
    losses.Tweedie(parameter=1.0),
    losses.PseudoHuber(parameter=0.5),
]


def problem(loss, n_rows=777):
    rng = np.random.default_rng(0)
    classes = {"logistic": 2, "softmax": loss.n_outputs}.get(loss.name)
    y = rng.integers(classes, size=n_rows).astype(float) if classes else rng.gamma(2, size=n_rows)
    return rng.normal(size=(loss.n_outputs, n_rows)), y, rng.uniform(0, 3, n_rows)


@pytest.mark.parametrize("loss", CASES, ids=repr)
def test_derivatives_match_finite_differences(loss):
    margins, y, _ = problem(loss)
    gradients, hessians = loss.derivatives(margins, y)
    for output, nudge in enumerate(np.eye(loss.n_outputs)[:, :, None] * 1e-4):
        below, here, above = (loss.values(margins + sign * nudge, y) for sign in (-1, 0, 1))
        np.testing.assert_allclose(gradients[output], (above - below) / 2e-4, atol=1e-5)
        np.testing.assert_allclose(hessians[output], (above - 2 * here + below) / 1e-8, atol=1e-4)


@pytest.mark.parametrize("loss", CASES + [replace(loss, bounded=True) for loss in CASES], ids=repr)
@pytest.mark.parametrize("spread", [1, 50])
@pytest.mark.parametrize("weighted", [False, True])
def test_c_gradients_match_numpy(loss, spread, weighted):
    margins, y, weights = problem(loss)
    arguments = margins * spread, y, weights if weighted else None
    np.testing.assert_allclose(native.gradients(loss, *arguments), loss.gradients(*arguments), 1e-12, 1e-13)


@pytest.mark.parametrize("loss", CASES, ids=repr)
def test_base_score_is_the_best_constant_beside_offsets(loss):
    offsets, y, weights = problem(loss)

    def risk(score):
        return loss.mean(offsets + score[:, None], y, weights)

    assert risk(loss.base_score(y, weights, offsets)) <= minimize(risk, np.zeros(loss.n_outputs)).fun + 1e-9


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (losses.Logistic(), [0, 2]),
        (losses.Softmax(n_outputs=3), [0, 1.5]),
        (losses.Poisson(), [-1, 1]),
        (losses.Tweedie(), [0, 0]),
        (losses.Gamma(), [0, 1]),
    ],
)
def test_targets_outside_the_domain_are_refused(loss, y):
    with pytest.raises(ValueError, match=loss.name):
        loss.check_training_targets(np.array(y, float))

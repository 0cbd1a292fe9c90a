import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from screening_plugins.compare._contenders import CONSTANT, Entry
from screening_plugins.compare._diagnostics import Outcomes, calibration
from screening_plugins.compare._hosts import lightgbm
from screening_plugins.compare._metrics import METRICS
from screening_plugins.compare._results import Result
from screening_plugins.compare._verdict import difference, judge


def predictions(n_classes, n_rows=300):
    """Rounded, so that some are tied."""
    random = np.random.default_rng(0)
    if not n_classes:
        return random.poisson(2, n_rows).astype(float), random.uniform(1, 3, n_rows), random.random(n_rows)
    y = random.integers(0, n_classes, n_rows)
    margins = (np.eye(n_classes)[y] + random.normal(size=(n_rows, n_classes))).round()
    return y, special.softmax(margins * np.arange(1, n_classes + 1), axis=1).round(6), random.random(n_rows)


@pytest.mark.parametrize(
    ("name", "n_classes", "reference"),
    [
        ("log_loss", 3, metrics.log_loss),
        ("accuracy", 3, lambda y, p, **weights: metrics.accuracy_score(y, p.argmax(axis=1), **weights)),
        ("auc", 2, lambda y, p, **weights: metrics.roc_auc_score(y, p[:, 1], **weights)),
        ("auc", 3, lambda y, p, **weights: metrics.roc_auc_score(y, p, multi_class="ovr", **weights)),
        ("rmse", 0, metrics.root_mean_squared_error),
        ("mae", 0, metrics.mean_absolute_error),
        ("deviance", 0, metrics.mean_poisson_deviance),
    ],
)
def test_a_metric_is_scikit_learns_and_a_rows_influence_is_its_derivative(name, n_classes, reference):
    y, predicted, weights = predictions(n_classes)
    metric = METRICS[name]
    loss, influence = metric.measure(y, predicted, weights)
    normalised = predicted / predicted.sum(axis=1, keepdims=True) if n_classes else predicted
    assert metric.score(loss) == pytest.approx(reference(y, normalised, sample_weight=weights))
    for row in range(5):
        heavier = weights * np.where(np.arange(len(y)) == row, 1 + 1e-5, 1)
        assert (metric.measure(y, predicted, heavier).loss - loss) / 1e-5 == pytest.approx(
            influence[row], rel=1e-3
        )


def result(name, losses, seconds=1.0, rival=None, leaves=100):
    """Of a loss for each row, with a fold in each row of `losses`."""
    entry = CONSTANT if name == "Constant" else Entry(name, lightgbm, name.startswith("ours"), rival)
    means = losses.mean(axis=1)
    influences = list((losses - means[:, None]) / losses.size)
    n_folds, clusters = len(means), [np.arange(losses.shape[1])] * len(means)
    times, shares = [seconds] * n_folds, [1 / n_folds] * n_folds
    return Result(entry, list(means), times, shares, influences, clusters, leaves=[leaves])


BASE, JITTER = 1 + np.random.default_rng(0).random((2, 5, 100))
JITTER = JITTER - JITTER.mean()


def verdict(*results):
    return judge(results, result("Constant", 2 * BASE), METRICS["rmse"])


@pytest.mark.parametrize(
    ("change", "outcome", "headline"),
    [
        (-0.1, "gain", "Use ours."),
        (-0.01, "tie", "A tie between ours and host. Use host, the quickest."),
        (0.01, "tie", "A tie between host and ours. Use host, the quickest."),
        (0.1, "loss", "Use host."),
    ],
)
def test_only_a_paired_difference_beyond_the_noise_decides(change, outcome, headline):
    weak = result("weak host", 1.5 * BASE), result("ours, weak", 1.6 * BASE)
    said = verdict(*weak, result("host", BASE), result("ours", BASE + JITTER + change, 5))
    assert (said["outcome"], said["headline"]) == (outcome, headline)


@pytest.mark.parametrize(("first", "second"), [("ours", "host"), ("host", "ours")])
@pytest.mark.parametrize(
    ("seconds", "leaves", "second_is_used"),
    [(0.1, 900, True), (9, 10, False), (1.5, 10, True), (0.7, 900, False)],
)
def test_a_tie_goes_to_the_quicker_or_simpler_model_whoever_made_it(
    first, second, seconds, leaves, second_is_used
):
    said = verdict(result(first, BASE), result(second, BASE + JITTER + 0.01, seconds, leaves=leaves))
    assert said["use"] == (second if second_is_used else first)
    assert said["headline"].startswith("A tie") and said["outcome"] == "tie"


def test_the_verdict_sets_the_best_against_the_one_to_use_and_against_the_other_side():
    said = verdict(
        result("host", BASE, 30, None),
        result("ours", 0.9 * BASE, 12),
        result("ours, quick", 0.9 * BASE + JITTER + 0.001, 0.5, "host"),
    )
    assert list(said["points"].values()) == [
        "ours has 0.07% lower RMSE than ours, quick, the one to use.",
        "That is within the noise (±1.8%).",
        "A fit takes 12 s, against 0.5 s.",
    ]
    assert said["details"][1] == (
        "ours against host: RMSE 10.0% lower, beyond the noise (±0.2%); 12 s against 30 s."
    )
    assert said["details"][2].startswith("ours, quick against host: RMSE 9.9% lower, beyond the noise")


def test_an_erratic_model_is_not_offered_as_the_quick_choice():
    erratic = result("erratic", BASE + 20 * JITTER + 0.1, 0.01)
    assert verdict(result("ours", BASE), result("host", BASE + 0.05), erratic)["headline"] == "Use ours."


def test_an_addition_that_changes_nothing_is_no_rival_to_its_host():
    said = verdict(result("host", BASE), result("ours, idle", BASE, rival="host"), result("ours", 1.1 * BASE))
    assert (said["outcome"], said["headline"]) == ("loss", "Use host.")
    assert said["details"][-1] == "ours, idle adds nothing: it scores exactly as host."


def test_no_model_is_advised_if_none_beats_the_constant():
    said = verdict(result("host", 2 * BASE + JITTER - 0.001), result("ours", 2.1 * BASE))
    assert (said["use"], said["outcome"]) == (None, "loss")


def test_with_one_fold_the_noise_is_the_paired_t_interval():
    one, other = BASE[:1], BASE[:1] + JITTER[:1]
    low, high = stats.ttest_rel(one[0], other[0]).confidence_interval()
    assert difference(result("a", one), result("b", other)).noise == pytest.approx((high - low) / 2)


def test_copies_of_a_row_count_once_in_the_noise():
    once = [result("a", BASE[:1]), result("b", BASE[:1] + JITTER[:1])]
    thrice = [result("a", BASE[:1].repeat(3, 1)), result("b", (BASE[:1] + JITTER[:1]).repeat(3, 1))]
    thrice[0].clusters = [np.arange(100).repeat(3)]
    assert difference(*thrice).noise == pytest.approx(difference(*once).noise)


def test_a_model_that_varies_from_fold_to_fold_is_noisy_though_its_rows_agree():
    unsteady = BASE + np.array([[-0.3], [0.2], [-0.2], [0.1], [-0.1]])
    assert difference(result("a", unsteady), result("b", BASE)).outcome == "tie"


def test_calibration_shows_a_bias_where_it_is():
    predicted = np.arange(1000.0)
    bins = calibration([Outcomes(predicted, predicted + 5 * (predicted >= 900), np.ones(1000))])
    assert [row["observed"] - row["predicted"] for row in bins] == [0] * 9 + [5]

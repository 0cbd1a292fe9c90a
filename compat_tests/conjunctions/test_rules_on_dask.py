"""Rules fitted on two worker processes are one machine's, to the last bit."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import Ridge

from compat_tests.conjunctions._tables import EveryRule, flags, mixed_table
from screening_plugins import ConjunctionFeatures, RuleClassifier, RuleRegressor

da, dd = map(pytest.importorskip, ["dask.array", "dask.dataframe"])
pytestmark = pytest.mark.filterwarnings("ignore:The gap is still")  # passes are capped to save time


def assert_same_fit(model, *arguments):
    lone = clone(model).fit(*arguments)
    assert (model.gates_, model.rules_, model.certificates_) == (lone.gates_, lone.rules_, lone.certificates_)
    assert model.rules_
    return lone


def test_frames_give_one_machines_features(client):
    X, _, y = mixed_table(2400)
    # Sorted, so that partitions lack categories and classes; and the first has no weight at all.
    table = X.assign(y=np.where(y, "yes", "no"), w=np.random.default_rng(0).random(2400))
    table = table.sort_values(["y", "city"], ignore_index=True)
    table.loc[:799, "w"] = 0
    frame = dd.from_pandas(table, npartitions=3)
    features = EveryRule(max_rules=2, max_bins=4).fit(frame[list(X)], frame.y, frame.w)
    lone = assert_same_fit(features, table[list(X)], table.y, table.w)
    assert features.verify(table[list(X)], table.y, table.w)
    out = features.transform(frame[list(X)])
    assert isinstance(out, dd.DataFrame)
    pd.testing.assert_frame_equal(out.compute(), lone.transform(table[list(X)]), check_dtype=False)


def test_frames_give_one_machines_classifier(client):
    X, _, y = mixed_table(300)
    y = pd.Series(y + (y & (X.age > 24)))
    frame = dd.from_pandas(X, npartitions=2)
    model = RuleClassifier(2, 2, class_weight="balanced").fit(frame, dd.from_pandas(y, npartitions=2))
    lone = assert_same_fit(model, X, y)
    for method in ("predict", "predict_proba"):
        assert np.array_equal(getattr(model, method)(frame).compute(), getattr(lone, method)(X))


@pytest.mark.parametrize("solver", ["corrective", "pairwise"])
def test_arrays_give_one_machines_regressor(client, solver):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y, array = X[:, 0] * X[:, 1], da.from_array(X, chunks=((200, 0, 100), 2))
    model = RuleRegressor(4, 2, solver, radius=10, max_passes=4, max_bins=4)
    lone = assert_same_fit(model.fit(array, da.from_array(y, chunks=array.chunks[:1])), X, y)
    assert model.gap_ == lone.gap_
    assert np.array_equal(model.predict(array).compute(), lone.predict(X))


def test_what_cannot_be_done_on_the_workers_is_refused(client):
    X = da.from_array(flags(), chunks=(100, 6))
    with pytest.raises(ValueError, match="same row partitions"):
        RuleRegressor().fit(X, flags()[:, 0])
    with pytest.raises(ValueError, match="partition of X has 100 rows"):
        RuleRegressor().fit(X, X[:, 0].rechunk(((50, 150, 100, 100),)))
    frame = dd.from_pandas(pd.DataFrame(flags()).add_prefix("x"), npartitions=2)
    with pytest.raises(ValueError, match="different orders"):
        RuleRegressor().fit(frame, frame.x0.map_partitions(lambda part: part[::-1]))
    with pytest.raises(ValueError, match="NaN"):
        RuleRegressor().fit(X, X[:, 0] * np.nan)


def test_rows_and_labels_stay_paired_after_a_shuffle_of_files(client, tmp_path):
    table = pd.DataFrame(flags()).add_prefix("x").assign(y=flags()[:, 0])
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    shuffled = stored.map_partitions(lambda part: part.sample(frac=1, ignore_index=True))
    for frame in (stored, shuffled):
        (rule,) = EveryRule(1, 1, passthrough=False).fit(frame[["x0", "x1"]], frame.y).rules_
        assert (str(rule), rule.coefficient > 5) == ("x0", True)


@pytest.mark.parametrize("judge", ["auto", Ridge()])
def test_features_are_judged_as_on_one_machine(client, judge):
    X, groups = flags(400, 30), np.arange(400) // 4
    y = 1.5 * (X[:, 0] & X[:, 1] & X[:, 2])
    features = ConjunctionFeatures(1, validate_with=judge, cv=2)
    lone = clone(features).fit(X, y, groups=groups)
    features.fit(da.from_array(X, (200, 30)), da.from_array(y, 200), groups=da.from_array(groups, 200))
    assert (features.validation_, features.rules_) == (lone.validation_, lone.rules_)


def test_copies_in_other_partitions_are_no_evidence(client):
    random = np.random.default_rng(0)
    X, y = np.tile(random.normal(size=(60, 3)), (10, 1)), np.tile(random.normal(size=60), 10)
    model = RuleRegressor(2, 1).fit(da.from_array(X, (300, 3)), da.from_array(y, 300))
    assert (model.rules_, model.stop_.certified) == ([], True)
    assert RuleRegressor(2, 1).fit(X, y, groups=np.arange(600)).rules_


def dying_objective(marker):
    """Ends the first worker process that evaluates it at a model with rules."""
    driver = os.getpid()

    def objective(y, margins):
        if os.getpid() != driver and np.ptp(margins) > 0 and not marker.exists():
            marker.touch()
            os._exit(1)
        return expit(margins) - y, expit(margins) * expit(-margins)

    return objective


def test_a_killed_workers_rows_are_rebuilt(client, tmp_path):
    X, _, y = mixed_table(400)
    frame = dd.from_pandas(X.assign(y=y), npartitions=2)
    features = EveryRule(2, 2, objective=dying_objective(tmp_path / "died"), rules_per_pass=1)
    assert_same_fit(features.fit(frame[list(X)], frame.y), X, y)
    assert (tmp_path / "died").exists()


def test_rows_that_cannot_be_rebuilt_give_an_error(client, tmp_path):
    client.wait_for_workers(1)
    X = flags()
    block = da.from_delayed(client.scatter(X), X.shape, bool)
    features = EveryRule(2, 2, objective=dying_objective(tmp_path / "died"))
    with pytest.raises(RuntimeError, match="lost a block"):
        features.fit(block, block[:, 0] & block[:, 1])
    assert not hasattr(features, "rules_")


def test_derived_columns_constraints_and_offsets_work_on_a_cluster(client):
    random = np.random.default_rng(0)
    X, offset = random.lognormal(size=(1500, 3)), random.normal(size=1500) / 3
    y = random.poisson(np.exp(offset + 2 * (X[:, 0] / X[:, 1] > 2) + (X[:, 2] > 1)))
    model = RuleRegressor(2, 1, loss="poisson", features="auto", monotonic_cst=[0, 0, 1])
    table, counts, offsets = (da.from_array(values, 750) for values in (X, y, offset))
    model.fit(table, counts, offset=offsets)
    assert [rule.coefficient for rule in model.rules_] == pytest.approx([2, 1], abs=0.2)
    assert np.array_equal(model.predict(table).compute(), model.predict(X))

"""`DerivedFeatures`, and the trainer's `features`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from compat_tests.conjunctions._databases import database
from screening_plugins import DerivedFeatures, ScreeningClassifier, ScreeningRanker, ScreeningRegressor, load
from screening_plugins.boosting._deriving import ExpressionLearner
from screening_plugins.boosting._quick_trees import sampled
from screening_plugins.catboost import make_pool
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset


def loans(n_rows, n_noise=2, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.lognormal(size=(n_rows, n_noise + 2))).add_prefix("n")
    X = X.rename(columns={"n0": "income", "n1": "debt"})
    return X, np.log(X.debt / X.income).to_numpy() + 0.3 * random.normal(size=n_rows)


def dates(n_rows, seed=0):
    seconds = np.random.default_rng(seed).integers(10**8, size=n_rows)
    return pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(seconds, "s"))


(X, Y), (LATER, Y_LATER) = loans(1000, seed=1), loans(500)
NOISE = np.random.default_rng(5).normal(size=2000)
QUICK = {"n_estimators": 150, "learning_rate": 0.3, "features": "auto"}


@pytest.fixture(scope="module")
def features():
    return DerivedFeatures().fit(X, Y)


@pytest.fixture(scope="module")
def model():
    return ScreeningRegressor(features="auto").fit(X, Y)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("classes", [False, True])
def test_a_planted_ratio_comes_back_by_name(classes, seed):
    table, y = loans(2000, 30, seed)
    found = DerivedFeatures().fit(table, y > 0.5 if classes else y)
    assert "debt / income" in found.expressions_ and len(found.expressions_) <= 4
    assert found.validation_.loss_with < found.validation_.loss_without
    assert "debt / income" in found.summary() and "Search 1 scored all" in found.summary()


@pytest.mark.parametrize("y", [NOISE, NOISE > 1.5, np.exp(2 * NOISE), np.zeros(2000)])
def test_noise_gives_no_column(y):
    table = loans(2000, 10)[0].assign(at=dates(2000))
    found = DerivedFeatures(objective="squared_error" if y.dtype != bool else "auto").fit(table, y)
    assert found.expressions_ == [] and found.transform(table).equals(table)


def test_a_rare_class_is_not_lost_in_a_long_tables_sample():
    y = 1.0 * (np.arange(100_000) % 500 == 0)
    sample = sampled(Dataset(read_table(y[:, None]), y), 2000, 0, n_classes=2)
    assert len(sample.y) <= 2000 and sample.y.sum() == 200
    assert np.average(sample.table.column(0), weights=sample.weights) == pytest.approx(y.mean())


def test_a_weekend_and_the_time_between_two_dates_are_found():
    table = pd.DataFrame({"ordered": dates(2000), "n": NOISE[::-1]})
    y = (table.ordered.dt.day_of_week > 4) + NOISE
    assert DerivedFeatures().fit(table, y).expressions_[0] == "weekday(ordered)"
    assert DerivedFeatures().fit(table.astype({"ordered": str}), y).expressions_[0] == "weekday(ordered)"
    days = np.random.default_rng(1).integers(20, size=2000)
    table["paid"] = table.ordered + pd.to_timedelta(days, "D")
    assert DerivedFeatures().fit(table, days / 5 + NOISE).expressions_[0] == "days(paid - ordered)"


def test_a_second_pass_joins_more_than_two_columns():
    table = loans(3000)[0]
    y = np.sin(2 * np.log((table.income + table.n2) / table.debt))
    found = DerivedFeatures(kinds=["arithmetic"]).fit(table, y).transform(table).filter(like="derived")
    assert found.corrwith((table.income + table.n2) / table.debt, method="spearman").abs().max() > 0.99


def test_a_sum_of_many_columns_comes_back_as_one():
    table = np.random.default_rng(0).normal(size=(2000, 12))
    total = table[:, :9] @ np.linspace(0.4, 1, 9)
    found = DerivedFeatures(kinds=["arithmetic", "linear"], passthrough=False).fit_transform(
        table, total + NOISE / 2
    )
    assert abs(np.corrcoef(found[:, 0], total)[0, 1]) > 0.99


def test_what_holds_only_within_groups_is_dropped():
    groups = np.arange(2000) // 40
    table = loans(50, 4)[0].iloc[groups].reset_index(drop=True) * (1 + 0.01 * NOISE[:, None])
    assert DerivedFeatures().fit(table, NOISE[groups] + 0.1 * NOISE[::-1], groups=groups).expressions_ == []


def test_conjunctions_may_test_derived_columns(tmp_path):
    flags = np.random.default_rng(0).random((1500, 12)) < 0.5
    table = loans(1500, 0)[0].join(pd.DataFrame(flags).add_prefix("f"))
    y = (flags[:, 0] & flags[:, 1] & (table.debt > 0.4 * table.income)) | flags[:, 3:6].all(axis=1)
    DerivedFeatures().fit(table, y).save(tmp_path / "saved.json")
    found = load(tmp_path / "saved.json")
    assert "f3 and f4 and f5" in found.expressions_
    assert any("f0 and f1 and debt / income > 0.4" in text for text in found.expressions_)
    with database("sqlite") as db:
        by_sql = db.load(table).select(list(found.to_sql(dialect="sqlite").values()))
    np.testing.assert_allclose(by_sql, found.transform(table)[list(found.to_sql())])


def test_every_kind_of_table_gets_the_same_columns(features):
    expected = features.transform(LATER)
    np.testing.assert_array_equal(expected.derived_0, LATER.debt / LATER.income)
    np.testing.assert_array_equal(features.transform(pl.from_pandas(LATER)).to_numpy(), expected)
    assert make_pool(LATER, features=features).get_feature_names() == list(features.get_feature_names_out())
    for convert in (np.asarray, scipy.sparse.csr_array):
        whole = (100 * LATER.to_numpy()).astype(int) + 1
        found = DerivedFeatures().fit(convert(X.to_numpy()), Y).transform(convert(whole))
        np.testing.assert_array_equal(
            scipy.sparse.csr_array(found).toarray()[:, 4], whole[:, 1] / whole[:, 0]
        )


def test_threads_and_a_common_unit_change_nothing(features):
    assert DerivedFeatures(n_jobs=3).fit(X * 1024, Y * 2.0**-20).expressions_[0] == features.expressions_[0]
    assert DerivedFeatures(n_jobs=3).fit(X, Y).expressions_ == features.expressions_


def test_gaps_zeros_and_infinities_do_not_hide_a_ratio():
    table = X.assign(empty=np.nan, constant=1.0, tiny=X.n2 * 1e-300, huge=X.n3 * 1e30)
    table.loc[::20, "debt"], table.loc[::31, "income"], table.loc[::50, "n2"] = np.nan, 0, np.inf
    found = DerivedFeatures().fit(table, Y)
    assert {"debt / income", "income / debt"} & set(found.expressions_)
    assert not np.isinf(found.transform(table).filter(like="derived")).any(axis=None)


def test_dask_selects_on_a_sample_and_transforms_lazily(features):
    distributed, dd = pytest.importorskip("distributed"), pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(X.assign(y=Y), npartitions=3)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        found = DerivedFeatures().fit(frame[list(X)], frame.y)
        pd.testing.assert_frame_equal(found.transform(frame[list(X)]).compute(), features.transform(X))


def test_a_saved_transformer_is_the_same(features, tmp_path):
    features.save(tmp_path / "saved.json")
    for copy in (load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(features))):
        assert copy.summary() == features.summary() and copy.transform(LATER).equals(
            features.transform(LATER)
        )


@estimator_checks.parametrize_with_checks([DerivedFeatures(3, kinds=("arithmetic", "linear"))])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DerivedFeatures(kinds=["ratios"]), "kinds must be"),
        (ScreeningRegressor(features=True), "features must be"),
        (ScreeningRegressor(features=DerivedFeatures(passthrough=False)), "Leave passthrough"),
    ],
)
def test_bad_arguments_are_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)


def test_the_trainer_gains_as_a_pipeline_does():
    y, y_later = (
        np.sin(2 * np.log(rows.debt / rows.income)) + NOISE[: len(rows)] / 10 for rows in (X, LATER)
    )
    model, plain = ScreeningRegressor(features="auto"), ScreeningRegressor()
    piped = make_pipeline(DerivedFeatures(), ScreeningRegressor())
    errors = [1 - one.fit(X, y).score(LATER, y_later) for one in (model, piped, plain)]
    assert max(errors[:2]) < 0.7 * errors[2] and plain.features_ is None
    assert {"deep", "deep, features"} <= {record["shape"] for record in model.pilots_}
    assert model.feature_importances_[:2].sum() > 0.9


def test_a_fold_selects_without_the_rows_that_judge_it(monkeypatch):
    selected_on, select = [], ExpressionLearner.select
    monkeypatch.setattr(
        ExpressionLearner, "select", lambda self, data: selected_on.append(data.rows) or select(self, data)
    )
    groups = np.arange(1000) // 10
    ScreeningRegressor(**QUICK).fit(X, Y, groups=groups)
    left_out = [set(groups) - set(groups[rows]) for rows in selected_on]
    assert len(left_out) > 1 and all(len(one) == 20 for one in left_out)
    assert len(set().union(*left_out)) == 20 * len(left_out)


def test_the_trainers_model_is_saved_and_exported(model, tmp_path):
    model.save(tmp_path / "saved.json")
    loaded, expected = load(tmp_path / "saved.json"), model.predict(LATER)
    np.testing.assert_array_equal(loaded.predict(LATER), expected)
    np.testing.assert_array_equal(loaded.predict_interval(LATER), model.predict_interval(LATER))
    assert loaded.features_.expressions_ == model.features_.expressions_ and clone(loaded).features == "auto"
    np.testing.assert_allclose(model.to_lightgbm(encoded=True).predict(model.export_input(LATER)), expected)
    with pytest.raises(ValueError, match="encoded=True"):
        model.to_xgboost()


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({"loss": "poisson"}, np.exp(Y / 2)),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, Y),
        ({"loss": lambda y, margins: (margins - y, np.ones(len(y)))}, Y),
        ({"params": "off"}, np.column_stack([Y, -Y])),
        ({"tree_type": "oblivious", "features": DerivedFeatures(2)}, Y),
    ],
)
def test_any_loss_finds_the_ratio(settings, y):
    found = ScreeningRegressor(**QUICK | settings).fit(X, y, sample_weight=np.arange(1000) % 7).features_
    assert {"debt / income", "income / debt"} & set(found.expressions_)


def test_classes_and_ranks_find_the_ratio():
    grades = np.digitize(Y, [-1, 1])
    for found in (
        ScreeningClassifier(**QUICK).fit(X, grades, X_val=LATER, y_val=np.digitize(Y_LATER, [-1, 1])),
        ScreeningRanker(**QUICK).fit(X, grades, groups=np.arange(1000) // 20),
    ):
        assert {"debt / income", "income / debt"} & set(found.features_.expressions_)


def test_constraints_hold_on_the_users_own_columns():
    y = np.sin(X.debt - X.income) + X.debt - X.income + X.n2 * X.n3 / 5
    groups = [["debt", "income"], ["n2", "n3"]]
    fitted = ScreeningRegressor(**QUICK, monotonic_cst={"debt": 1, "income": -1}, interaction_cst=groups).fit(
        X, y
    )
    assert "debt - income" in fitted.features_.expressions_
    by_debt = np.array(
        [fitted.predict(LATER.assign(debt=debt)) for debt in [-np.inf, *np.linspace(-1, 9, 30), np.inf]]
    )
    assert (np.diff(by_debt, axis=0) >= 0).all()
    effects = [
        fitted.predict(rows.assign(debt=5.0)) - fitted.predict(rows) for rows in (LATER, LATER.assign(n2=3.0))
    ]
    np.testing.assert_allclose(*effects, atol=1e-9)


def test_a_sparse_table_predicts_as_its_dense_copy_where_a_ratio_divides_by_zero():
    table = np.where(np.random.default_rng(0).random(X.shape) < 0.2, 0, X)
    y = np.where(table[:, 0] == 0, 5, np.log1p(table[:, 1] / np.maximum(table[:, 0], 1e-9)))
    fitted = ScreeningRegressor(**QUICK).fit(scipy.sparse.csr_array(table), y)
    assert fitted.features_.expressions_ and fitted.score(table, y) > 0.98


def test_a_warm_start_keeps_its_columns_and_may_add_more(model):
    later = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    later.fit(LATER, Y_LATER + 3 * np.log(LATER.n2 / LATER.n3))
    assert later.features_.expressions_[0] == "debt / income" and "n2 / n3" in later.features_.expressions_

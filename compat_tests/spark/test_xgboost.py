"""The callback in `xgboost.spark`, on a local Spark of two workers: make test-spark."""

import os
import sys

import numpy as np
import pytest

from compat_tests.hosts._hosts import XGBoost, make_table

pytestmark = pytest.mark.spark
LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
        options = {"spark.ui.enabled": "false", "spark.driver.host": LOOPBACK}
        with SparkSession.builder.master("local[2]").config(map=options).getOrCreate() as session:
            yield session


def frame(spark, X, y):
    from pyspark.ml.linalg import Vectors

    rows = [(Vectors.dense(row), float(label)) for row, label in zip(X, y, strict=True)]
    return spark.createDataFrame(rows, ["features", "label"])


def fit(kind, rows, callback):
    from xgboost import collective, spark

    tracker = collective.Config(tracker_host_ip=LOOPBACK, timeout=120)
    options = {"num_workers": 2, "n_estimators": 1000, "max_depth": 4, "coll_cfg": tracker}
    return getattr(spark, f"SparkXGB{kind}")(callbacks=[callback], **options).fit(rows)


def test_copies_on_different_workers_do_not_mislead_the_stop(spark):
    host, (X, y), (X_new, y_new) = XGBoost(), make_table(n_rows=1000), make_table(n_rows=3000, seed=1)
    model = fit("Regressor", frame(spark, np.r_[X, X, X], np.r_[y, y, y]), host.callback())
    booster = model.get_booster()
    report, loss = host.callback.from_model(booster), np.mean((booster.inplace_predict(X_new) - y_new) ** 2)
    assert 3 < len(report.history_) == booster.num_boosted_rounds() < 150
    assert report.history_[-1]["threshold"] > 0
    assert loss < 0.11  # the noise is 0.09
    assert 2 * report.held_out_loss_ == pytest.approx(loss, rel=0.2)


def test_a_classifier_saves_loads_and_transforms(spark, tmp_path):
    host, (X, y) = XGBoost(), make_table("multiclass", 1000)
    model = fit("Classifier", rows := frame(spark, X, y), host.callback())
    model.save(path := str(tmp_path / "model"))
    loaded = type(model).load(path)
    assert host.history(loaded.get_booster()) == host.history(model.get_booster())
    assert np.mean([row.prediction == row.label for row in loaded.transform(rows).collect()]) > 0.8


def test_groups_are_refused(spark):
    with pytest.raises(Exception, match="groups on Dask or Spark"):
        fit("Regressor", frame(spark, *make_table()), XGBoost().callback(groups=np.arange(500) // 5))

"""Whole warm fits, binning included, beside each peer's on the same card."""

from functools import partial

import cupy
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks._tables import load_split, load_table
from benchmarks.gpu._measure import (
    N_ROUNDS,
    SHAPES,
    Problem,
    classifier,
    generate,
    peak_megabytes,
    test_loss,
    time_warm,
)
from screening_plugins import ScreeningBooster


def _fit_xgboost(X, y, depth, feature_types):
    import xgboost

    settings = {
        "device": "cuda",
        "objective": "binary:logistic",
        "eta": 0.1,
        "max_depth": depth,
        "min_child_weight": 1e-3,
    }
    matrix = xgboost.QuantileDMatrix(X, y, feature_types=feature_types, enable_categorical=True)
    return xgboost.train(settings, matrix, N_ROUNDS)


def _against_xgboost(problem, depth=6, theirs=None, feature_types=None):
    """`theirs` is the same problem as XGBoost takes it on the device, where that differs."""
    theirs = theirs or problem
    ours = partial(classifier(max_depth=depth).fit, problem.X, problem.y)
    peer = partial(_fit_xgboost, theirs.X, theirs.y, depth, feature_types)
    (seconds, model), (peer_seconds, booster) = time_warm(ours), time_warm(peer)
    return {
        "table": problem.name,
        "depth": depth,
        "seconds": seconds,
        "XGBoost": peer_seconds,
        "times faster": round(peer_seconds / seconds, 1),
        "test loss": test_loss(problem, model.predict_proba(problem.X_test)[:, 1]),
        "XGBoost's loss": test_loss(problem, booster.inplace_predict(theirs.X_test)),
        "MB": peak_megabytes(ours),
        "XGBoost's MB": peak_megabytes(peer),
    }


def _adult(folder, repeats=32):
    """We read the frame from the host, inside the timed fit. XGBoost is given its codes on the device."""
    train, test = load_split(folder, "adult", rows=None)
    X, y = pd.concat([train.X] * repeats, ignore_index=True), np.tile(train.y, repeats)

    def coded(frame):
        codes = frame.apply(lambda c: c.cat.codes.where(c.notna()) if c.dtype == "category" else c)
        return cupy.asarray(codes.to_numpy(np.float32), order="C")

    ours = Problem(f"adult repeated, {len(X):,} x {X.shape[1]}, from a frame", X, y, test.X, test.y)
    theirs = ours._replace(X=coded(X), y=cupy.asarray(y, np.float32), X_test=coded(test.X))
    return _against_xgboost(ours, 6, theirs, ["c" if dtype == "category" else "q" for dtype in X.dtypes])


def xgboost(folder):
    for shape in SHAPES:
        yield _against_xgboost(generate(*shape))
    for shape in SHAPES[1:3]:
        yield _against_xgboost(generate(*shape), depth=10)
    yield _against_xgboost(generate(*SHAPES[2], skewed=True))
    yield _adult(folder)


def catboost(folder):
    """CatBoost takes no device input, so its pool is quantised before the clock starts."""
    from catboost import CatBoostClassifier, Pool

    settings = {
        "task_type": "GPU",
        "iterations": N_ROUNDS,
        "learning_rate": 0.1,
        "depth": 6,
        "l2_leaf_reg": 1,
    }
    settings |= {
        "boosting_type": "Plain",
        "bootstrap_type": "No",
        "random_strength": 0,
        "leaf_estimation_iterations": 1,
    }
    settings |= {
        "score_function": "NewtonL2",
        "gpu_ram_part": 0.2,
        "verbose": False,
        "allow_writing_files": False,
    }
    for shape in SHAPES:
        problem = generate(*shape)
        seconds, model = time_warm(partial(classifier(tree_type="oblivious").fit, problem.X, problem.y))
        pool = Pool(problem.X.get(), problem.y.get())
        pool.quantize(border_count=254)
        peer_seconds, peer = time_warm(partial(CatBoostClassifier(**settings).fit, pool), repeats=1)
        yield {
            "table": problem.name,
            "seconds": seconds,
            "CatBoost": peer_seconds,
            "times faster": round(peer_seconds / seconds, 1),
            "test loss": test_loss(problem, model.predict_proba(problem.X_test)[:, 1]),
            "CatBoost's loss": test_loss(problem, peer.predict_proba(problem.X_test.get())[:, 1]),
        }


def ibu_boost(folder):
    """ibu-boost's quick start: California Housing, from NumPy."""
    import ibu_boost

    table = load_table(folder, "california_housing")
    X, X_test, y, y_test = train_test_split(table.X.to_numpy(float), table.y, test_size=0.2, random_state=0)
    for tree_type in ("oblivious", "non_oblivious"):
        row = {"trees": tree_type}
        for name, booster in (("", ScreeningBooster), ("ibu-boost's ", ibu_boost.ScreeningBooster)):
            model = booster(tree_type=tree_type, device="cuda")
            row[f"{name}seconds"] = time_warm(partial(model.fit, X, y.astype(np.float32)), 1 if name else 3)[
                0
            ]
            row[f"{name}RMSE"] = float(np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2)))
        yield row | {"times faster": round(row["ibu-boost's seconds"] / row["seconds"])}

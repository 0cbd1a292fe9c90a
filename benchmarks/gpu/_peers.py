"""Whole warm fits, binning included, beside each peer's on the same card."""

from functools import partial

import cupy
import numpy as np
from scipy import stats
from sklearn.model_selection import train_test_split

from benchmarks._tables import load_split, load_table
from benchmarks.gpu._measure import (
    N_ROUNDS,
    SHAPES,
    Problem,
    classifier,
    generate,
    peak_megabytes,
    time_once,
    time_warm,
)
from screening_plugins import ScreeningBooster

# Chance decides when a booster first finds x0 * x1, so one table's test losses can differ by 1% either way.
N_TABLES = dict(zip(SHAPES, (30, 20, 10, 30), strict=True))
MIN_TABLES = min(N_TABLES.values())
ADULT_REPEATS = 32
XGBOOST = {"device": "cuda", "objective": "binary:logistic", "eta": 0.1, "min_child_weight": 1e-3}
CATBOOST = {
    "task_type": "GPU",
    "iterations": N_ROUNDS,
    "learning_rate": 0.1,
    "depth": 6,
    "l2_leaf_reg": 1,
    "boosting_type": "Plain",
    "bootstrap_type": "No",
    "random_strength": 0,
    "leaf_estimation_iterations": 1,
    "score_function": "NewtonL2",
    "gpu_ram_part": 0.2,
    "verbose": False,
    "allow_writing_files": False,
}


def _ours(problem, **changes):
    """Like each peer below: a function that fits, and one from its result to the test probabilities."""
    model = classifier(categorical_features=problem.categorical, **changes)
    return partial(model.fit, problem.X, problem.y), lambda model: model.predict_proba(problem.X_test)[:, 1]


def _xgboost(problem, max_depth):
    import xgboost

    kinds = ["c" if index in problem.categorical else "q" for index in range(problem.X.shape[1])]
    options = {"feature_types": kinds, "enable_categorical": True} if problem.categorical else {}

    def fit():
        matrix = xgboost.QuantileDMatrix(problem.X, problem.y, **options)
        return xgboost.train(XGBOOST | {"max_depth": max_depth}, matrix, N_ROUNDS)

    return fit, lambda booster: booster.inplace_predict(problem.X_test)


def _catboost(problem):
    """CatBoost takes no device input, so its pool is quantised before the clock starts."""
    from catboost import CatBoostClassifier, Pool

    pool = Pool(problem.X.get(), problem.y.get())
    pool.quantize(border_count=254)
    fit = partial(CatBoostClassifier(**CATBOOST).fit, pool)
    return fit, lambda model: model.predict_proba(problem.X_test.get())[:, 1]


def _race(problems, ours, peer, peer_name, *, memory=False):
    """Median seconds and mean test loss over the problems, after one unmeasured fit of the first."""
    figures, megabytes = ([], []), []
    for problem in problems:
        for contender, measured in zip((ours, peer), figures, strict=True):
            fit, predict = contender(problem)
            if not measured:
                fit()
                megabytes.append(peak_megabytes(fit) if memory else None)
            seconds, model = time_once(fit)
            measured.append((seconds, problem.test_loss(predict(model))))
    seconds = np.median(figures, axis=1)[:, 0].tolist()
    gaps = 100 * (np.divide(*figures)[:, 1] - 1)
    row = {
        "table": problem.name,
        "seconds": seconds[0],
        peer_name: seconds[1],
        "times faster": round(seconds[1] / seconds[0], 1),
        "test loss": float(np.mean(figures[0], axis=0)[1]),
        "loss gap, %": f"{gaps.mean():+.2f} ± {stats.sem(gaps):.2f}",
    }
    return row | ({"MB": megabytes[0], f"{peer_name}'s MB": megabytes[1]} if memory else {})


def _tables(shape, n_tables, **options):
    return (generate(*shape, seed, **options) for seed in range(n_tables))


def _adult(folder, split):
    """Both boosters are given the categories' codes on the device."""
    train, test = load_split(folder, "adult", split, rows=None)
    categorical = tuple(np.flatnonzero(train.X.dtypes == "category").tolist())

    def arrays(rows, repeats):
        codes = rows.X.apply(lambda one: one.cat.codes.where(one.notna()) if one.dtype == "category" else one)
        X, y = np.tile(codes.to_numpy(np.float32), (repeats, 1)), np.tile(rows.y, repeats)
        return cupy.asarray(X, order="C"), cupy.asarray(y, np.float32)

    name = f"adult {ADULT_REPEATS} times, {ADULT_REPEATS * len(train.y):,} x {train.X.shape[1]}"
    return Problem(name, *arrays(train, ADULT_REPEATS), *arrays(test, 1), categorical)


def xgboost(folder):
    cases = [
        *((_tables(shape, n_tables), 6) for shape, n_tables in N_TABLES.items()),
        (_tables(SHAPES[2], MIN_TABLES, skewed=True), 6),
        ((_adult(folder, split) for split in range(MIN_TABLES)), 6),
        *((_tables(shape, MIN_TABLES), 10) for shape in SHAPES),
    ]
    for problems, depth in cases:
        ours, peer = partial(_ours, max_depth=depth), partial(_xgboost, max_depth=depth)
        yield {"table": None, "depth": depth} | _race(problems, ours, peer, "XGBoost", memory=True)


def catboost(folder):
    for shape in SHAPES:
        yield _race(_tables(shape, MIN_TABLES), partial(_ours, tree_type="oblivious"), _catboost, "CatBoost")


def ibu_boost(folder):
    """ibu-boost's quick start: California Housing, from NumPy."""
    import ibu_boost

    table = load_table(folder, "california_housing")
    X, X_test, y, y_test = train_test_split(table.X.to_numpy(float), table.y, test_size=0.2, random_state=0)
    for tree_type in ("oblivious", "non_oblivious"):
        ours = ScreeningBooster(tree_type=tree_type, device="cuda")
        peer = ibu_boost.ScreeningBooster(tree_type=tree_type, device="cuda")
        seconds = time_warm(partial(ours.fit, X, y), repeats=9)[0]
        peer_seconds = time_warm(partial(peer.fit, X, y), repeats=3)[0]
        errors = [float(np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))) for model in (ours, peer)]
        yield {
            "trees": tree_type,
            "seconds": seconds,
            "ibu-boost": peer_seconds,
            "times faster": round(peer_seconds / seconds),
            "test RMSE": errors[0],
            "ibu-boost's RMSE": errors[1],
        }

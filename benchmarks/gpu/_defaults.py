"""The fits that users run: ours with no arguments, and the peers stopped early."""

from functools import partial

import cupy
import numpy as np
import pandas as pd

from benchmarks.gpu._contenders import XGBOOST, xgboost_matrix
from benchmarks.gpu._measure import N_TEST_ROWS, generate, time_once
from screening_plugins import ScreeningClassifier

MOST_ROUNDS, PATIENCE, HELD_OUT_SHARE = 10_000, 50, 0.1
SHAPES = (30_000, 24), (1_000_000, 32), (10_000_000, 32), (50_000, 2000)
FRAME_ROWS, LEVELS = 2_000_000, (10, 200, 2000, 20_000)
CPU_ROWS, CPU_COLUMNS, THREADS = (3000, 30_000, 300_000), 24, (1, 16)


def _ours(problem, **arguments):
    return ScreeningClassifier(**arguments).fit(problem.X, problem.y).predict_proba


def _xgboost(problem):
    import xgboost

    cut = int(len(problem.y) * (1 - HELD_OUT_SHARE))
    train = xgboost_matrix(problem, slice(cut))
    held_out = [(xgboost_matrix(problem, slice(cut, None), ref=train), "validation")]
    stop = xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
    booster = xgboost.train(XGBOOST, train, MOST_ROUNDS, evals=held_out, callbacks=[stop], verbose_eval=False)
    return booster.inplace_predict


def _lightgbm(problem, n_jobs):
    import lightgbm

    cut, settings = int(len(problem.y) * (1 - HELD_OUT_SHARE)), {"objective": "binary", "verbose": -1}
    train = lightgbm.Dataset(problem.X[:cut], problem.y[:cut])
    held_out, stop = (
        train.create_valid(problem.X[cut:], problem.y[cut:]),
        lightgbm.early_stopping(PATIENCE, verbose=False),
    )
    return lightgbm.train(
        settings | {"num_threads": n_jobs}, train, MOST_ROUNDS, [held_out], callbacks=[stop]
    ).predict


def _on_host(problem):
    return problem._replace(X=problem.X.get(), y=problem.y.get(), X_test=problem.X_test.get())


def _frame(n_rows):
    """A pandas frame of 16 numbers and some identifiers, each of which shifts the label's signal."""
    rng, n_all = np.random.default_rng(0), n_rows + N_TEST_ROWS
    codes = {size: rng.integers(size, size=n_all) for size in LEVELS}
    problem = generate(n_rows, 16, shift=sum(rng.normal(0, 0.5, size)[own] for size, own in codes.items()))
    X = pd.DataFrame(cupy.vstack([problem.X, problem.X_test]).get()).add_prefix("x")
    for size, own in codes.items():
        X[f"id of {size}"] = pd.Categorical.from_codes(own, [f"id {level}" for level in range(size)])
    name = f"pandas, {n_rows:,} x {X.shape[1]}"
    return problem._replace(name=name, X=X[:n_rows], y=problem.y.get(), X_test=X[n_rows:])


def _measure(fit, problem):
    seconds, predict = time_once(partial(fit, problem))
    return round(seconds, 2), problem.test_loss(predict(problem.X_test))


def defaults(folder):
    ours = partial(_ours, device="cuda")
    _xgboost(generate(*SHAPES[0]))
    for make in *(partial(generate, *shape) for shape in SHAPES), partial(_frame, FRAME_ROWS):
        ours(problem := make())  # kernels are compiled and loaded
        (seconds, loss), (peer_seconds, peer_loss) = _measure(ours, problem), _measure(_xgboost, problem)
        yield {
            "table": problem.name,
            "seconds": seconds,
            "loss": loss,
            "XGBoost, seconds": peer_seconds,
            "XGBoost, loss": peer_loss,
        }


def cpu(folder):
    """Seconds and loss on the same machine's CPU. Every fit starts from NumPy."""
    fits = {"ours, GPU": partial(_ours, device="cuda"), "XGBoost, GPU": _xgboost}
    for name, fit in ("ours", _ours), ("LightGBM", _lightgbm):
        fits |= {f"{name}, {n} thread{'s' * (n > 1)}": partial(fit, n_jobs=n) for n in THREADS}
    problems = [_on_host(generate(n_rows, CPU_COLUMNS)) for n_rows in CPU_ROWS]
    for name, fit in fits.items():
        if "GPU" in name:
            fit(problems[0])
        yield {"fit": name} | {one.name: "{} ({:.4f})".format(*_measure(fit, one)) for one in problems}

"""The fits that users run: ours with no arguments, and XGBoost stopped early."""

from functools import partial

import cupy

from benchmarks.gpu._contenders import XGBOOST, xgboost_matrix
from benchmarks.gpu._measure import SHAPES, adult, generate, time_once, time_warm
from screening_plugins import ScreeningClassifier

MOST_ROUNDS, PATIENCE, HELD_OUT_SHARE, PREDICTED_ROWS = 10_000, 50, 0.1, 1_000_000


def _ours(problem):
    model = ScreeningClassifier(device="cuda", categorical_features=problem.categorical)
    model.fit(problem.X, problem.y)
    return model.n_rounds_, model.predict_proba


def _stopped_early(problem):
    import xgboost

    cut = int(len(problem.y) * (1 - HELD_OUT_SHARE))
    train = xgboost_matrix(problem, slice(cut))
    held_out = [(xgboost_matrix(problem, slice(cut, None), ref=train), "validation")]
    stop = xgboost.callback.EarlyStopping(rounds=PATIENCE, save_best=True)
    booster = xgboost.train(XGBOOST, train, MOST_ROUNDS, evals=held_out, callbacks=[stop], verbose_eval=False)
    return booster.num_boosted_rounds(), booster.inplace_predict


def defaults(folder):
    fits = {"ours": _ours, "XGBoost stopped early": _stopped_early}
    for fit in fits.values():
        fit(generate(*SHAPES[0]))  # kernels are compiled and loaded
    for problem in [adult(folder, 0), *(generate(*shape) for shape in SHAPES[:3])]:
        many_rows = problem.X_test.take(cupy.arange(PREDICTED_ROWS) % len(problem.X_test), axis=0)
        for name, fit in fits.items():
            if fit is _ours:
                fit(problem)  # and those for this table's columns
            seconds, (n_rounds, predict) = time_once(partial(fit, problem))
            yield {
                "table": problem.name,
                "fit": name,
                "seconds": seconds,
                "rounds": n_rounds,
                "test loss": problem.test_loss(predict(problem.X_test)),
                "ms to predict a million rows": round(1e3 * time_warm(partial(predict, many_rows))[0], 1),
            }

"""XGBoost on CUDA with the callback, against XGBoost stopped early: seconds for the whole fit, and loss."""

import argparse
import time

import torch
import xgboost
from sklearn.metrics import log_loss

from benchmarks._contenders import MAX_ROUNDS, PATIENCE, VALIDATION_SHARE
from benchmarks._publish import markdown_table, publish
from benchmarks._speed_problem import generate, generate_test
from screening_plugins.xgboost import ScreeningCallback

PARAMS = {"objective": "binary:logistic", "eta": 0.1, "max_depth": 6, "device": "cuda"}
N_COLUMNS = 32


def stopped_early(X, y):
    n_held = int(VALIDATION_SHARE * len(y))
    matrix = xgboost.QuantileDMatrix(X[n_held:], y[n_held:])
    evals = [(xgboost.QuantileDMatrix(X[:n_held], y[:n_held], ref=matrix), "validation")]
    options = {"early_stopping_rounds": PATIENCE, "verbose_eval": False}
    model = xgboost.train(PARAMS, matrix, MAX_ROUNDS, evals=evals, **options)
    return model[: model.best_iteration + 1]


def screened(X, y):
    return xgboost.train(PARAMS, xgboost.QuantileDMatrix(X, y), MAX_ROUNDS, callbacks=[ScreeningCallback()])


def compare(n_rows):
    X, y = (torch.as_tensor(values).cuda() for values in generate(n_rows, N_COLUMNS, 0))
    (X_test, y_test), row = generate_test(N_COLUMNS), {"table": f"{n_rows:,} x {N_COLUMNS}"}
    for name, fit in ("early stopping", stopped_early), ("callback", screened):
        start = time.perf_counter()
        model = fit(X, y)
        row[f"{name}, seconds"] = time.perf_counter() - start
        row[f"{name}, loss"] = log_loss(y_test, model.predict(xgboost.DMatrix(X_test)))
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--publish", action="store_true", help="rewrite the manual's table")
    options = parser.parse_args()
    compare(100_000)  # compiles the kernels
    table = list(map(compare, options.rows))
    if options.publish:
        publish(
            "callback_gpu", table, "python -m benchmarks.callback_gpu", hardware=torch.cuda.get_device_name()
        )
    else:
        print(markdown_table(table))


if __name__ == "__main__":
    main()

"""How fast the default model predicts one row and many, beside LightGBM stopped early."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
from sklearn.base import clone

from benchmarks._contenders import CONTENDERS, predict
from benchmarks._publish import publish
from benchmarks._splits import load_split

TABLES = ("amazon_employee_access", "heloc", "in_vehicle_coupon", "miami_housing", "students_dropout")
MANY_ROWS, SINGLE_ROWS, REPEATS = 200_000, 50, 5


def seconds(call):
    return timeit(call, number=1, timer=time.process_time)


def microseconds_a_row(cases):
    """For each pair of a function and its single rows. The cases take turns, so all meet the same load."""

    def each(call, rows):
        return seconds(lambda: list(map(call, rows))) / len(rows)

    return (1e6 * np.min([[each(*case) for case in cases] for _ in range(REPEATS)], axis=0)).round().tolist()


def as_numbers(column):
    return column.cat.codes.where(column.notna()) if column.dtype == "category" else column


def measure(folder, name):
    train, test = load_split(folder, name)
    ours, peer = (CONTENDERS[key].fit(train) for key in ("trainer", "lightgbm-early"))
    calls = [partial(predict, model, n_classes=test.n_classes) for model in (ours, peer)]
    rows = [test.X.iloc[[row]] for row in range(SINGLE_ROWS)]
    # On arrays, categories are codes.
    codes, test_codes = (part.X.apply(as_numbers).to_numpy(float) for part in (train, test))
    on_arrays = (
        clone(ours)
        .set_params(categorical_features=(train.X.dtypes == "category").tolist())
        .fit(codes, train.y)
    )
    arrays, records = list(test_codes[:SINGLE_ROWS, None]), test.X[:SINGLE_ROWS].to_dict("records")
    booster, of_array = (
        partial(peer.booster_.predict, num_threads=1),
        partial(predict, on_arrays, n_classes=test.n_classes),
    )
    one = microseconds_a_row(
        [(calls[0], rows), (calls[1], rows), (booster, arrays), (calls[0], records), (of_array, arrays)]
    )
    X = test.X.iloc[np.arange(MANY_ROWS) % len(test.X)]
    many = [1e6 * seconds(partial(call, X)) / MANY_ROWS for call in calls]
    with tempfile.TemporaryDirectory() as temporary:
        ours.save(path := Path(temporary, "model.json"))
        megabytes = round(path.stat().st_size / 1e6, 1)
    n_trees = ours.n_rounds_ * (test.n_classes if test.n_classes > 2 else 1)
    return {
        "Table": name,
        "Trees": f"{n_trees} ({peer.booster_.num_trees()})",
        "File, MB": megabytes,
        "In a batch": "{:.1f} ({:.1f})".format(*many),
        "One row of a frame": f"{one[0]:.0f} ({one[1]:,.0f})",
        "Of an array": f"{one[4]:.0f} ({one[2]:.0f})",
        "A dict": one[3],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of Parquet tables, as for benchmarks.accuracy")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    arguments = parser.parse_args()
    table = [measure(arguments.data, name) for name in arguments.tables]
    publish("prediction", table, "python -m benchmarks.prediction DIR")


if __name__ == "__main__":
    main()

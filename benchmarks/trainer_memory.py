"""Peak memory and CPU time a round beside LightGBM's, each fit in a fresh process. Needs Linux."""

import argparse
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lightgbm
import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

from benchmarks._publish import publish
from benchmarks._speed_problem import BINS, DEPTH, L2, LEARNING_RATE, generate, generate_test, ours

COMMAND = "python -m benchmarks.trainer_memory"
HASHED_COLUMNS, WORDS_A_ROW, TELLING_WORDS, TEST_ROWS = 2**18, 50, 2000, 20_000
# The kind of table, its rows, the least rows in a leaf, and the rounds.
CASES = {
    "dense": [("dense", 100_000, 20, 30), ("dense", 1_000_000, 20, 30)],
    "sparse": [("text", 20_000, 20, 100), ("text", 50_000, 20, 100)],
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def generate_text(n_rows, seed):
    """Hashed counts of words whose frequencies follow Zipf's law. The commoner words tell the label."""
    vocabulary, rng = np.random.default_rng(0), np.random.default_rng(seed)
    columns, effects = vocabulary.permutation(HASHED_COLUMNS), np.zeros(HASHED_COLUMNS)
    effects[columns[10:TELLING_WORDS]] = vocabulary.normal(size=TELLING_WORDS - 10)
    words = columns[(HASHED_COLUMNS ** rng.random(n_rows * WORDS_A_ROW)).astype(np.int32)].astype(np.int32)
    rows = np.arange(n_rows, dtype=np.int32).repeat(WORDS_A_ROW)
    X = sparse.csr_matrix((np.ones(len(words), np.float32), (rows, words)), (n_rows, HASHED_COLUMNS))
    return X, rng.random(n_rows) < expit(X @ effects)


def measure(contender, kind, n_rows, leaf_rows, rounds):
    """The peak MB beyond the input, the CPU seconds of the fit and of a later round, and the test loss."""
    if kind == "dense":
        train, test = generate(n_rows, 32, 0), generate_test(32)
    else:
        train, test = generate_text(n_rows, 1), generate_text(TEST_ROWS, 2)
    if contender == "ours":
        model = ours("non_oblivious", 1).set_params(min_samples_leaf=leaf_rows)
    else:
        shape = {"max_depth": DEPTH, "num_leaves": 2**DEPTH, "min_child_samples": leaf_rows, "max_bin": BINS}
        model = lightgbm.LGBMClassifier(
            **shape, learning_rate=LEARNING_RATE, reg_lambda=L2, n_jobs=1, verbose=-1
        )

    def seconds(n_rounds):
        start = time.process_time()
        model.set_params(n_estimators=n_rounds).fit(*train)
        return time.process_time() - start

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the present size
    before, whole = megabytes("VmRSS"), seconds(rounds)
    peak, loss = megabytes("VmHWM") - before, log_loss(test[1], model.predict_proba(test[0]))
    return peak, whole, 1000 * (whole - seconds(1)) / (rounds - 1), float(loss)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=CASES)
    part, rows = parser.parse_args().part, []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in CASES[part]:
            for contender in ("ours", "LightGBM"):
                figures = pool.submit(measure, contender, *case).result()
                rows.append(
                    {
                        "Rows": f"{case[1]:,}",
                        "Least rows a leaf": case[2],
                        "Rounds": case[3],
                        "Model": contender,
                    }
                    | dict(zip(("Peak, MB", "Fit, s", "A round, ms", "Loss"), figures, strict=True))
                )
    publish(f"trainer-{part}", rows, f"{COMMAND} {part}")


if __name__ == "__main__":
    main()

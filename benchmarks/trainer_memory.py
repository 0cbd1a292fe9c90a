"""Peak memory and CPU time beside LightGBM's, each fit in a fresh process. Needs Linux."""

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
LEAF_ROWS = 20
# The kind of table, its rows, and the rounds.
CASES = {"1,000,000 x 32": ("dense", 1_000_000, 30), "20,000 x 262,144, sparse": ("text", 20_000, 100)}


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


def measure(contender, kind, n_rows, rounds):
    """The peak MB beyond the input, the CPU seconds of the fit, and the test loss."""
    if kind == "dense":
        train, test = generate(n_rows, 32, 0), generate_test(32)
    else:
        train, test = generate_text(n_rows, 1), generate_text(TEST_ROWS, 2)
    if contender == "ours":
        model = ours("non_oblivious", 1).set_params(min_samples_leaf=LEAF_ROWS)
    else:
        shape = {"max_depth": DEPTH, "num_leaves": 2**DEPTH, "min_child_samples": LEAF_ROWS, "max_bin": BINS}
        model = lightgbm.LGBMClassifier(
            **shape, learning_rate=LEARNING_RATE, reg_lambda=L2, n_jobs=1, verbose=-1
        )

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the present size
    before, start = megabytes("VmRSS"), time.process_time()
    model.set_params(n_estimators=rounds).fit(*train)
    seconds, peak = time.process_time() - start, megabytes("VmHWM") - before
    return round(peak), seconds, float(log_loss(test[1], model.predict_proba(test[0])))


def main():
    rows = []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, case in CASES.items():
            own, peer = (pool.submit(measure, who, *case).result() for who in ("ours", "LightGBM"))
            rows.append(
                {"Table": name, "Peak MB": own[0], "LightGBM's MB": peer[0]}
                | {"LightGBM": f"{peer[1] / own[1]:.1f}x, {peer[2] / own[2] - 1:+.1%}"}
            )
    publish("trainer_memory", rows, COMMAND)


if __name__ == "__main__":
    main()

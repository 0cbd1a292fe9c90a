"""The generated table of the trainer's speed benchmarks, and each contender at equal settings."""

import math

import numpy as np

from screening_plugins import ScreeningBooster, ScreeningParams

SHAPES = {"small": (20_000, 8), "tall": (1_000_000, 32), "wide": (100_000, 256)}
ROUNDS, DEPTH, BINS, LEARNING_RATE, L2 = 100, 6, 255, 0.1, 1.0
MIN_HESSIAN = 1e-3
TEST_ROWS = 100_000


def generate(n_rows, n_features, seed):
    """Standard normal float32 features, and a label with interactions, a wave and noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    x = X.T
    signal = x[0] * x[1] + np.sin(2 * x[2]) + 0.5 * np.abs(x[3]) * x[4] + 0.2 * x[5:15].sum(axis=0)
    return X, (signal + rng.standard_normal(n_rows) > 0).astype(np.int32)


def generate_test(n_features):
    return generate(TEST_ROWS, n_features, 1)


def ours(tree_type, threads, rounds=ROUNDS):
    return ScreeningBooster(
        n_estimators=rounds,
        learning_rate=LEARNING_RATE,
        max_depth=DEPTH,
        min_samples_leaf=1,
        num_bins=BINS,
        params=ScreeningParams(s_r=-math.inf, lam=L2),
        tree_type=tree_type,
        objective="binary",
        n_jobs=threads,
        progress=False,
    )


def peers(tree_type, threads):
    """CatBoost does the same work as the others: no bootstrap, no noise, and one Newton step a leaf."""
    from catboost import CatBoostClassifier
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    shared = {"n_estimators": ROUNDS, "learning_rate": LEARNING_RATE, "max_depth": DEPTH, "reg_lambda": L2}
    if tree_type == "oblivious":
        plain = {"bootstrap_type": "No", "random_strength": 0, "leaf_estimation_iterations": 1}
        quiet = {"verbose": False, "allow_writing_files": False}
        return {
            "CatBoost": CatBoostClassifier(**shared, **plain, **quiet, max_bin=BINS - 1, thread_count=threads)
        }
    shared |= {"max_bin": BINS, "min_child_weight": MIN_HESSIAN, "n_jobs": threads}
    return {
        "XGBoost": XGBClassifier(**shared, tree_method="hist"),
        "LightGBM": LGBMClassifier(**shared, num_leaves=2**DEPTH, min_child_samples=1, verbose=-1),
    }

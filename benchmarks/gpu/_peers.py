"""Whole warm fits of equal rounds, binning included, beside each peer's on the same GPU."""

from functools import partial
from itertools import product

import numpy as np
from scipy import stats
from sklearn.model_selection import train_test_split

from benchmarks._tables import load_table
from benchmarks.gpu import _contenders
from benchmarks.gpu._measure import SHAPES, adult, generate, peak_megabytes, time_once, time_warm
from screening_plugins import ScreeningBooster

# Chance decides when a booster first finds x0 * x1, so one table's test losses can differ by 1% either way.
N_TABLES, DEPTH = 4, 6
WIDTHS = [
    *((8_000_000, width) for width in (8, 12, 32, 33, 40, 64)),
    (2_000_000, 100),
    (2_000_000, 256),
    (100_000, 2000),
]
ADULT_ROWS, MANY_CLASSES = 1_250_000, 32


def _figures(contender, problems):
    """Seconds and test loss on each problem, after one unmeasured fit of the first."""
    figures = []
    for problem in problems:
        fit, predict = contender(problem, DEPTH)
        if not figures:
            fit()
        seconds, model = time_once(fit)
        figures.append((seconds, problem.test_loss(predict(model))))
    return np.array(figures)


def _race(tables, peers, ours=_contenders.ours):
    """Each of `tables` lists problems of one shape. A contender fits them all before the next starts."""
    own, *others = ([_figures(fit, problems) for problems in tables] for fit in (ours, *peers.values()))
    for problems, mine, *theirs in zip(tables, own, *others, strict=True):
        row = {"table": problems[0].name, "seconds": np.median(mine[:, 0]), "test loss": mine[:, 1].mean()}
        for name, measured in zip(peers, theirs, strict=True):
            seconds, gaps = np.median(measured[:, 0]), 100 * (measured[:, 1] / mine[:, 1] - 1)
            row[name] = f"{seconds / row['seconds']:.1f}x, {gaps.mean():+.1f} ± {stats.sem(gaps):.1f}%"
        yield row


def _tables():
    return [[generate(*shape, seed) for seed in range(N_TABLES)] for shape in SHAPES]


def rounds(folder):
    """falcata comes last, since other packages' large fits are slower in a process where it has run."""
    peers = {
        "XGBoost": _contenders.xgboost,
        "bonsai": _contenders.bonsai,
        "falcata": partial(_contenders.falcata, mode="fixedpoint"),
        "falcata, stochastic": partial(_contenders.falcata, mode="stochastic"),
    }
    return _race([*_tables(), [adult(folder, split, ADULT_ROWS) for split in range(N_TABLES)]], peers)


def widths(folder):
    for shape in WIDTHS:
        problem = generate(*shape)
        (seconds, loss), (peer_seconds, peer_loss) = (
            _figures(contender, [problem] * 2).min(axis=0)
            for contender in (_contenders.ours, _contenders.xgboost)
        )
        gap = f"{peer_seconds / seconds:.1f}x, {100 * (peer_loss / loss - 1):+.1f}%"
        yield {"table": problem.name, "seconds": round(seconds, 3), "XGBoost": gap}


def memory(folder):
    for shape, depth in product(SHAPES[2:], (6, 10)):
        problem = generate(*shape)
        row = {"table": problem.name, "depth": depth}
        for name, contender in (("ours", _contenders.ours), ("XGBoost", _contenders.xgboost)):
            fit = contender(problem, depth)[0]
            fit()
            row[f"{name}, MB"] = peak_megabytes(fit)
        yield row


def catboost(folder):
    ours = partial(_contenders.ours, tree_type="oblivious")
    return _race(_tables(), {"CatBoost": _contenders.catboost}, ours)


def classes(folder):
    peers = {"XGBoost": _contenders.xgboost, "py-boost": _contenders.py_boost}
    return _race([[generate(200_000, 32, seed, n_classes=MANY_CLASSES) for seed in range(2)]], peers)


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

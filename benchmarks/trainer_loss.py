"""Whether the trainer's test loss on the speed benchmark differs from its peers' by more than chance."""

import numpy as np
from scipy import stats
from sklearn.metrics import log_loss

from benchmarks._publish import publish
from benchmarks._speed_problem import SHAPES, generate, generate_test, ours, peers

COMMAND = "python -m benchmarks.trainer_loss"
FASTEST_PEERS = {"non_oblivious": "LightGBM", "oblivious": "CatBoost"}
SEEDS = (0, 2, 3, 4, 5)  # 1 draws the test rows
SHARED_BINS = 250


def prebinned(train, test):
    """So few distinct values that every contender gives each its own bin."""
    edges = np.quantile(train[0], np.arange(1, SHARED_BINS) / SHARED_BINS, axis=0).T
    return [
        (np.column_stack(list(map(np.searchsorted, edges, X.T))).astype(np.float32), y)
        for X, y in (train, test)
    ]


def fit_and_score(models, train, test):
    return {
        name: float(log_loss(test[1], model.fit(*train).predict_proba(test[0])))
        for name, model in models.items()
    }


def on_same_bins(shape, trees):
    n_rows, n_features = SHAPES[shape]
    tables = prebinned(generate(n_rows, n_features, SEEDS[0]), generate_test(n_features))
    losses = fit_and_score({"Ours": ours(trees, 1)} | peers(trees, 1), *tables)
    return {"Table": f"{n_rows:,} x {n_features}", "Trees": trees} | {
        name: f"{loss:.5f}" for name, loss in losses.items()
    }


def over_seeds(shape, trees):
    (n_rows, n_features), peer = SHAPES[shape], FASTEST_PEERS[trees]
    models, test = {"ours": ours(trees, 1), "peer": peers(trees, 1)[peer]}, generate_test(n_features)
    runs = [fit_and_score(models, generate(n_rows, n_features, seed), test) for seed in SEEDS]
    our_losses, peer_losses = (np.array([run[name] for run in runs]) for name in models)
    excess = 100 * (our_losses / peer_losses - 1)
    row = {
        "Table": f"{n_rows:,} x {n_features}",
        "Trees": trees,
        "Peer": peer,
        "Our losses": f"{our_losses.min():.4f} to {our_losses.max():.4f}",
        "Peer's losses": f"{peer_losses.min():.4f} to {peer_losses.max():.4f}",
        "Ours above the peer's, %": f"{excess.mean():+.2f} ± {stats.sem(excess):.2f}",
    }
    return row, {"case": [shape, trees], "runs": runs}


def main():
    cases = [(shape, trees) for trees in FASTEST_PEERS for shape in SHAPES]
    table, raw = zip(*(over_seeds(*case) for case in cases), strict=True)
    publish("trainer-loss", table, COMMAND, raw=raw)
    publish("trainer-same-bins", [on_same_bins(*case) for case in cases], COMMAND)


if __name__ == "__main__":
    main()

"""The trainer's CPU time on one thread, beside its peers' at equal settings."""

import time

from sklearn.metrics import log_loss

from benchmarks._publish import publish
from benchmarks._speed_problem import SHAPES, generate, generate_test, ours, peers

SHORT_SECONDS, REPEATS = 2.0, 3


def measure(model, train, test):
    """The seconds to fit, and the test loss."""
    seconds = []
    while len(seconds) < REPEATS and min(seconds, default=0) < SHORT_SECONDS:
        start = time.process_time()
        model.fit(*train)
        seconds.append(time.process_time() - start)
    return min(seconds), float(log_loss(test[1], model.predict_proba(test[0])))


def main():
    rows = []
    for n_rows, n_features in SHAPES.values():
        tables = generate(n_rows, n_features, 0), generate_test(n_features)
        rows.append({"Table": f"{n_rows:,} x {n_features}"})
        for tree_type in ("non_oblivious", "oblivious"):
            our_seconds, our_loss = measure(ours(tree_type, 1), *tables)
            rows[-1].setdefault("CPU seconds", our_seconds)
            for name, peer in peers(tree_type, 1).items():
                seconds, loss = measure(peer, *tables)
                rows[-1][name] = f"{seconds / our_seconds:.1f}x, {loss / our_loss - 1:+.1%}"
    publish("trainer_speed", rows, "python -m benchmarks.trainer_speed")


if __name__ == "__main__":
    main()

"""Whole fits and predictions of the trainer beside its peers'.

A run replaces the rows that it measures and keeps the others, so the suite can be run in parts.
"""

import argparse
import itertools
import json
import time

from sklearn.metrics import log_loss

from benchmarks._publish import RESULTS, publish
from benchmarks._speed_problem import SHAPES, generate, generate_test, ours, peers

COMMAND = "python -m benchmarks.trainer_speed"
OURS = "screening-plugins"
TREE_TYPES = ("non_oblivious", "oblivious")
SHORT_SECONDS, REPEATS = 2.0, 3


def best_time(call, threads):
    """CPU seconds on one thread, which other load disturbs least; otherwise wall-clock seconds."""
    clock, seconds = time.process_time if threads == 1 else time.perf_counter, []
    while len(seconds) < REPEATS and min(seconds, default=0) < SHORT_SECONDS:
        start = clock()
        call()
        seconds.append(clock() - start)
    return min(seconds)


def measure(name, model, threads, train, test):
    options = {"thread_count": threads} if name == "CatBoost" else {}
    return {
        "contender": name,
        "fit": best_time(lambda: model.fit(*train), threads),
        "predict": best_time(lambda: model.predict_proba(test[0], **options), threads),
        "loss": float(log_loss(test[1], model.predict_proba(test[0], **options))),
    }


def run_case(shape, threads, tree_type):
    n_rows, n_features = SHAPES[shape]
    train, test = generate(n_rows, n_features, 0), generate_test(n_features)
    models = {OURS: ours(tree_type, threads)} | peers(tree_type, threads)
    runs = [measure(name, model, threads, train, test) for name, model in models.items()]
    return {"case": [shape, threads, tree_type], "runs": runs}


def summarise(case, runs, figure, peer):
    shape, threads, tree_type = case
    return {
        "Table": "{:,} x {}".format(*SHAPES[shape]),
        "Threads": threads,
        "Trees": tree_type,
        "Ours, s": runs[0][figure],
        "Peer": peer["contender"],
        "Peer, s": peer[figure],
        "Times faster": peer[figure] / runs[0][figure],
    }


def publish_all(raw):
    fits, predictions = [], []
    for case, runs in ((entry["case"], entry["runs"]) for entry in raw):
        fastest = min(runs[1:], key=lambda run: run["fit"])
        losses = {"Our loss": runs[0]["loss"], "Peer's loss": fastest["loss"]}
        fits.append(summarise(case, runs, "fit", fastest) | losses)
        predictions.append(summarise(case, runs, "predict", min(runs[1:], key=lambda run: run["predict"])))
    publish("trainer-fit", fits, COMMAND, raw=raw)
    publish("trainer-predict", predictions, COMMAND)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--trees", nargs="+", choices=TREE_TYPES, default=TREE_TYPES)
    arguments, saved = parser.parse_args(), RESULTS / "trainer-fit.json"
    for case in itertools.product(arguments.shapes, arguments.threads, arguments.trees):
        measured = run_case(*case)
        raw = json.loads(saved.read_text(encoding="utf-8"))["raw"] if saved.exists() else []
        raw = [entry for entry in raw if entry["case"] != measured["case"]] + [measured]
        publish_all(sorted(raw, key=lambda entry: (entry["case"][2], entry["case"])))


if __name__ == "__main__":
    main()

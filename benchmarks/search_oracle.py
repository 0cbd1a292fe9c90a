"""The oracle study of "Certified Candidate Search", rebuilt: CPU time on one thread, three seeds."""

import math
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.datasets import load_digits

from benchmarks._planted import paper_problem
from benchmarks._publish import publish
from screening_plugins.conjunctions._matrix import SparseGates
from screening_plugins.conjunctions._search._encoding import Encoding, find_peaks, sum_pairs
from screening_plugins.conjunctions._search._sparse import ExhaustiveEngine, PrefixEngine, ScanEngine
from screening_plugins.native._common import thread_pool
from screening_plugins.native._search import Query

COMMAND = "python -m benchmarks.search_oracle"
DEGREE, N_ROWS, NO_LIMIT = 3, 1200, 2**62
PROBLEMS = ("sparse 64", "sparse 128", "sparse 512", "digits 3 v 8")
# What the paper reports, on its own machine and generator.
PAPER_SIZES = {"sparse 512": "33,663 terms, 76,800 postings", "sparse 64": "build 84 ms"}
PAPER_QUERIES = {
    "sparse 512": "scan 0.33 ms, prefix 0.98 ms (513 terms, 9,600 postings)",
    "sparse 64": "exhaustive 540 ms, scan 0.30 ms",
}


def milliseconds(function: Callable[[], object], seconds: float = 0.1) -> float:
    """The least CPU time of a call, over batches that together take about `seconds`."""
    timer = timeit.Timer(function, timer=time.process_time)
    first = timer.timeit(1)
    if first > seconds:
        return 1e3 * first
    number = math.ceil(seconds / 5 / max(first, 1e-5))
    return 1e3 * min(timer.repeat(5, number)) / number


def draw(problem: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if problem.startswith("sparse"):
        return paper_problem(N_ROWS, int(problem.split()[1]), seed)
    pixels, digits = load_digits(return_X_y=True)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(digits, (3, 8))))[:250]
    return pixels[rows] > 8, (digits[rows] == 8).astype(int)


def gradient_states(gates: np.ndarray, labels: np.ndarray, is_synthetic: bool) -> dict[str, np.ndarray]:
    """Negative gradients of the tilted logistic risk at temperature 1, and one that no pair explains."""
    signs = 2.0 * labels - 1
    intercept = math.log(labels.mean() / (1 - labels.mean())) / 2
    states = {}
    for name, margin in (("zero", 0.0), ("intercept", intercept)):
        tilts = np.exp(-signs * margin)
        states[name] = signs * tilts / (len(labels) + tilts.sum())
    if is_synthetic:
        states["parity of 3 bits"] = (2.0 * gates[:, :3] - 1).prod(axis=1) / len(labels)
    return states


def time_queries(engines: dict, gradients: np.ndarray) -> dict[str, float]:
    """Each engine's time from integer residuals to winner, which must be the same for all."""
    encoding = Encoding.choose(len(gradients), find_peaks(gradients, None), None)
    residuals, answers = encoding.encode(gradients[None], None), {}
    with thread_pool(1) as pool:
        start = partial(Query, pool, residuals, sum_pairs(residuals), 0, 1)

        def run(name: str) -> None:
            query = start()
            assert engines[name].run(query, encoding, NO_LIMIT).open_bound is None
            answers[name] = query.ranked()[0]

        times = {f"{name} ms": milliseconds(partial(run, name)) for name in engines}
        report = engines["prefix"].search(start(), NO_LIMIT)
    (winner,) = set(answers.values())
    return times | {
        # The empty conjunction counts as a term, with a posting for each row.
        "prefix terms": 1 + report.n_scored,
        "prefix postings": len(gradients) + report.n_postings,
        "winner's degree": len(winner.conjunction),
    }


def measure(problem: str, seed: int) -> tuple[dict, list[dict]]:
    dense, labels = draw(problem, seed)
    gates, scan = SparseGates(dense), ScanEngine(SparseGates(dense), DEGREE)
    size = {
        "problem": problem,
        "nominal terms": sum(math.comb(gates.n_gates, degree) for degree in range(DEGREE + 1)),
        "supported terms": sum(len(scan.index.row_starts(degree)) - 1 for degree in range(DEGREE + 1)),
        "postings": sum(scan.n_postings),
        "build ms": milliseconds(partial(ScanEngine, gates, DEGREE)),
    }
    engines = {
        "exhaustive": ExhaustiveEngine(gates, DEGREE),
        "scan": scan,
        "prefix": PrefixEngine(gates, DEGREE),
    }
    states = gradient_states(dense, labels, problem.startswith("sparse"))
    return size, [
        {"problem": problem, "gradient": name} | time_queries(engines, gradients)
        for name, gradients in states.items()
    ]


def medians(rows: tuple[dict, ...]) -> dict:
    return {
        key: value if isinstance(value, str) else statistics.median(row[key] for row in rows)
        for key, value in rows[0].items()
    }


def main() -> None:
    sizes, queries, raw_sizes, raw_queries = [], [], [], []
    for problem in PROBLEMS:
        by_seed, queries_by_seed = zip(*(measure(problem, seed) for seed in range(3)), strict=True)
        sizes.append(medians(by_seed) | {"paper": PAPER_SIZES.get(problem)})
        raw_sizes += by_seed
        for rows in zip(*queries_by_seed, strict=True):
            reported = PAPER_QUERIES.get(problem) if rows[0]["gradient"] == "intercept" else None
            queries.append(medians(rows) | {"paper": reported})
            raw_queries += rows
    publish("search_index", sizes, COMMAND, raw=raw_sizes)
    publish("search_oracle", queries, COMMAND, raw=raw_queries)


if __name__ == "__main__":
    main()

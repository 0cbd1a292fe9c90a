"""One exact degree-3 query against pysubgroup, on the same gates and score: CPU time on one thread.

pysubgroup pins NumPy 1 but runs on NumPy 2, so install it with `--no-deps`, beside statsmodels and numba.
"""

import argparse
import math
import signal
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pysubgroup

from benchmarks._publish import markdown_table
from benchmarks._tables import load_table
from benchmarks.search_tables import first_and_late_residuals, logistic_derivatives, table_gates
from screening_plugins.conjunctions import best_conjunction

N_ROWS, DEGREE, PEER_SECONDS = 2000, 3, 20


class Statistics(NamedTuple):
    size_sg: int
    score: float
    bound: float


def correlation(masses: np.ndarray, cover: np.ndarray, degree: int) -> tuple[float, float]:
    positive, negative = (cover @ masses).tolist()
    return abs(positive - negative) / (1 + degree), max(positive, negative) / (2 + degree)


def newton(
    centred: np.ndarray, hessians: np.ndarray, total: float, cover: np.ndarray, _: int
) -> tuple[float, float]:
    """The rows are sorted by ratio, so the bound is the best head or tail of the cover."""
    heads = centred[cover].cumsum(), hessians[cover].cumsum()
    if not len(heads[0]):
        return 0.0, 0.0
    gradient, hessian = (np.append(sums[-1] - sums, sums) for sums in heads)
    scores = gradient**2 / (hessian * (1 - hessian / total) + 1)
    return scores[-1], scores.max()


class Quality(pysubgroup.BoundedInterestingnessMeasure):
    """Gives pysubgroup one of our scores, with the bound that our prefix search prunes by."""

    required_stat_attrs = Statistics._fields
    has_constant_statistics = True

    def __init__(self, measure: Callable[[np.ndarray, int], tuple[float, float]]) -> None:
        self.measure = measure

    def calculate_constant_statistics(self, data, target) -> None:
        """There are none."""

    def calculate_statistics(self, subgroup, target, data, statistics=None) -> Statistics:
        cover, size = pysubgroup.get_cover_array_and_size(subgroup, N_ROWS, data)
        return Statistics(size, *self.measure(np.asarray(cover), subgroup.depth))

    def evaluate(self, subgroup, target, data, statistics=None) -> float:
        return self.ensure_statistics(subgroup, target, data, statistics).score

    def optimistic_estimate(self, subgroup, target, data, statistics=None) -> float:
        return self.ensure_statistics(subgroup, target, data, statistics).bound


def give_up(*_: object) -> None:
    raise TimeoutError


def time_peer(gates: np.ndarray, gradients: np.ndarray, hessians: np.ndarray | None, best: float) -> float:
    """Milliseconds for Apriori, its fastest exact algorithm here, to reach the same score, or infinity."""
    measure = partial(correlation, np.column_stack([gradients, -gradients]).clip(min=0))
    if hessians is not None:
        order, total = np.argsort(gradients / hessians), hessians.sum()
        centred = gradients - hessians * gradients.sum() / total
        gates, measure = gates[order], partial(newton, centred[order], hessians[order], total)
    frame = pd.DataFrame(gates).add_prefix("gate")
    selectors = [pysubgroup.EqualitySelector(name, True) for name in frame]
    target = pysubgroup.BinaryTarget("gate0", True)  # required, but the quality does not read it
    task = pysubgroup.SubgroupDiscoveryTask(
        frame, target, selectors, Quality(measure), result_set_size=1, depth=DEGREE
    )
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PEER_SECONDS)
    start = time.process_time()
    try:
        result = pysubgroup.Apriori().execute(task)
    except TimeoutError:
        return math.inf
    signal.setitimer(signal.ITIMER_PROF, 0)
    assert math.isclose(result.to_descriptions()[0][0], best)
    return 1e3 * (time.process_time() - start)


def compare(gates: np.ndarray, gradients: np.ndarray, hessians: np.ndarray | None) -> dict[str, object]:
    search = partial(best_conjunction, gates, gradients, DEGREE, hessians=hessians, n_jobs=1)
    found, ours = search(), 1e3 * min(timeit.repeat(search, timer=time.process_time, number=10)) / 10
    assert found.optimal
    peer = time_peer(gates, gradients, hessians, float(found.score))
    qualifier, peer = ("over ", 1e3 * PEER_SECONDS) if math.isinf(peer) else ("", peer)
    return {
        "gates": gates.shape[1],
        "best score": float(found.score),
        "pysubgroup ms": f"{qualifier}{peer:,.0f}",
        "best_conjunction ms": ours,
        "times faster": f"{qualifier}{peer / ours:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with adult.parquet; by default it is fetched from OpenML")
    _, sample = load_table(parser.parse_args().data, "adult").split(N_ROWS, 0)
    gates = np.ascontiguousarray(table_gates(sample, max_bins=4).by_gate().T)
    # Untimed, so that numba has compiled pysubgroup's loops.
    compare(gates[:, ::20], np.cos(np.arange(N_ROWS)), None)
    table = [
        {"score": score, "residuals": name} | compare(gates, residuals, hessians)
        for name, residuals in first_and_late_residuals(sample).items()
        for score, hessians in (("Newton", logistic_derivatives(residuals)[1]), ("correlation", None))
    ]
    print(markdown_table(table))


if __name__ == "__main__":
    main()

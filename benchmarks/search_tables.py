"""One degree-3 Newton query, and its check, on real tables: CPU time on one thread."""

import argparse
import time

import numpy as np

from benchmarks._publish import publish
from benchmarks._tables import load_table
from screening_plugins import ConjunctionFeatures, RuleClassifier
from screening_plugins.compare._sample import Sample
from screening_plugins.conjunctions._checker._verify import check
from screening_plugins.conjunctions._fitting._gate_matrix import gate_matrix
from screening_plugins.conjunctions._matrix import Gates
from screening_plugins.conjunctions._search._searcher import Searcher
from screening_plugins.data import read_table

COMMAND = "python -m benchmarks.search_tables --data DIR"
TABLES = ("adult", "magic_gamma", "spambase")
POOL_SIZE = 100


def table_gates(sample: Sample, max_bins: int | None = None) -> Gates:
    """The gates that a fit would search."""
    fitted = ConjunctionFeatures(0, 1, False, max_bins=max_bins, n_jobs=1).fit(sample.X, sample.y)
    return gate_matrix(read_table(sample.X), fitted.gates_, sparse=False)


def first_and_late_residuals(sample: Sample) -> dict[str, np.ndarray]:
    """Of a binary table. Late residuals are nearly noise, on which bounds prune least."""
    fitted = RuleClassifier(max_rules=30, alpha=None, n_jobs=1).fit(sample.X, sample.y)
    return {
        "first pass": sample.y - sample.y.mean(),
        "after 30 rules": sample.y - fitted.predict_proba(sample.X)[:, 1],
    }


def logistic_derivatives(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return residuals, np.abs(residuals) * (1 - np.abs(residuals))


def time_query(gates: Gates, gradients: np.ndarray, hessians: np.ndarray) -> dict[str, object]:
    start = time.process_time()
    found, _ = Searcher(gates, 3, n_jobs=1).search(gradients, hessians, pool_size=POOL_SIZE)
    searched = time.process_time()
    assert found.optimal
    assert check(found, gates, gradients, hessians)
    return {
        "rows": gates.n_rows,
        "gates": gates.n_gates,
        "search": searched - start,
        "check": time.process_time() - searched,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of NAME.parquet; by default tables are fetched from OpenML")
    folder, table = parser.parse_args().data, []
    for name in TABLES:
        sample = load_table(folder, name)
        derivatives = logistic_derivatives(first_and_late_residuals(sample)["after 30 rules"])
        figures = time_query(table_gates(sample), *derivatives)
        table.append({"table": name, "columns": sample.X.shape[1]} | figures)
    publish("search_tables", table, COMMAND)


if __name__ == "__main__":
    main()

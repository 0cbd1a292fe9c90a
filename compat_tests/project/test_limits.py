"""Each limit in docs/limits.md is refused by its figure, in a process with little memory or time."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import sparse

import screening_plugins as sp
from screening_plugins.conjunctions import best_conjunction

SPARE_BYTES, SPARE_CPU_SECONDS = 400 * 2**20, 30
PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
X = np.random.default_rng(0).normal(size=(100_000, 4))
TALL = np.broadcast_to(np.float32(1), (2**31, 1))
y, a_class_for_each_row = X[:, 0], np.arange(len(X)) // 2


def load_a_huge_file():
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(2**40)
        sp.load(file.name)


def wide_matrix(n_rows, n_columns):
    return sparse.csr_array((np.ones(n_columns), (np.arange(n_columns) % n_rows, np.arange(n_columns))))


CASES = {
    "rows": ("2,147,483,647", lambda: sp.ScreeningRegressor().fit(TALL, TALL[:, 0], 1.0)),
    "rows of rules": ("2,147,483,647", lambda: sp.RuleRegressor().fit(TALL, TALL[:, 0])),
    "groups of columns": (
        "67,108,864",
        lambda: sp.ScreeningRegressor(interaction_cst="pairwise").fit(np.eye(600), y[:600]),
    ),
    "depth": ("24", lambda: sp.ScreeningRegressor(max_depth=25).fit(X, y)),
    "oblivious depth": ("12", lambda: sp.ScreeningBooster(max_depth=30).fit(X, y)),
    "bins": ("255", lambda: sp.ScreeningRegressor(max_bins=10**9).fit(X, y)),
    "classes": ("1,000", lambda: sp.ScreeningClassifier().fit(X, a_class_for_each_row)),
    "columns": ("16,777,216", lambda: sp.ScreeningRegressor().fit(sparse.csr_array((100, 2**30)), y[:100])),
    "rules": ("2000", lambda: sp.RuleRegressor(max_rules=10**6).fit(X, y)),
    "rules and classes": ("33,554,432", lambda: sp.RuleClassifier(2000).fit(X, np.arange(len(y)) % 900)),
    "classes of rules": ("1,000", lambda: sp.RuleClassifier().fit(X, a_class_for_each_row)),
    "degree of rules": ("64", lambda: sp.ConjunctionFeatures(max_degree=65).fit(X, y)),
    "bins of rules": ("127", lambda: sp.ConjunctionFeatures(max_bins=128).fit(X, y)),
    "gates of rules": ("4,194,304", lambda: sp.RuleRegressor().fit(wide_matrix(100, 2**22 + 1), y[:100])),
    "degree": ("64", lambda: best_conjunction(np.ones((100, 100), bool), y[:100], degree=65)),
    "gates": ("4,194,304", lambda: best_conjunction(sparse.csr_array((100, 2**30)), y[:100])),
    "index": ("1,073,741,824", lambda: best_conjunction(np.ones((100, 2000), bool), y[:100], method="scan")),
    "file size": ("1,073,741,824", load_a_huge_file),
}


def run_capped(case):
    caps = {
        resource.RLIMIT_AS: psutil.Process().memory_info().vms + SPARE_BYTES,
        resource.RLIMIT_CPU: int(time.process_time()) + SPARE_CPU_SECONDS,
    }
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, resource.getrlimit(kind)[1]))
    CASES[case][1]()


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        yield executor


@pytest.mark.parametrize("case", CASES)
def test_a_limit_is_stated_and_refused_cheaply(case, process):
    figure = CASES[case][0]
    with pytest.raises(ValueError, match=rf"\b{figure}\b"):
        process.submit(run_capped, case).result()
    assert f"| {int(figure.replace(',', '')):,}" in PAGE.read_text(encoding="utf-8")

"""The search for the best conjunction: choosing an engine, and one query from residuals to certificate."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.conjunctions._certificate import METHODS, Certificate
from screening_plugins.conjunctions._digest import fingerprint_rows, finish_hash, sum_rows
from screening_plugins.conjunctions._limits import default_budget
from screening_plugins.conjunctions._matrix import (
    CELLS_A_NONZERO,
    CodedGates,
    Gates,
    read_columns,
    read_gates,
    read_residuals,
)
from screening_plugins.conjunctions._search._encoding import find_peaks, sum_pairs
from screening_plugins.conjunctions._search._histogram import HistogramEngine
from screening_plugins.conjunctions._search._request import Request, read_degree
from screening_plugins.conjunctions._search._sparse import (
    ExhaustiveEngine,
    PrefixEngine,
    ScanEngine,
    count_postings,
)
from screening_plugins.native._common import count_threads, thread_pool
from screening_plugins.native._search import Query

Engine = ExhaustiveEngine | ScanEngine | PrefixEngine | HistogramEngine

# Below this many postings any engine is done before another could be set up.
_FEW_POSTINGS = 300_000
# Below this many cells, starting threads costs about what they save.
_FEW_CELLS = 100_000
# Higher degrees are mostly pruned or cut off by the budget, so their full cost would mislead.
_DEGREE_PRICED = 4
# An index of this many postings takes at most 300 MB.
_MAX_AUTOMATIC_POSTINGS = 10_000_000
_POSTING_WORK = 3
# A fit runs many queries; a lone one may take longer.
_LONE_QUERY_BUDGETS = 10


_ENGINES: dict[str, type[Engine]] = {
    "exhaustive": ExhaustiveEngine,
    "scan": ScanEngine,
    "prefix": PrefixEngine,
    "histogram": HistogramEngine,
}


def _choose_engine(gates: Gates, degree: int, repeated: bool) -> tuple[str, Engine]:
    """The engine whose complete search would cost least."""
    if isinstance(gates, CodedGates):
        return "histogram", HistogramEngine(gates, degree)
    postings = count_postings(gates.count_active(), degree)
    if (
        sum(postings) > _FEW_POSTINGS
        and degree > 1
        and gates.n_rows * gates.n_gates <= CELLS_A_NONZERO * postings[1]
    ):
        engine = HistogramEngine(gates, degree)
        if engine.estimate_work(_DEGREE_PRICED) < _POSTING_WORK * sum(postings[: _DEGREE_PRICED + 1]):
            return "histogram", engine
    if repeated and sum(postings) <= _MAX_AUTOMATIC_POSTINGS:
        return "scan", ScanEngine(gates, degree)
    return "prefix", PrefixEngine(gates, degree)


class Searcher:
    """Prepares gates once for many queries, or with `repeated=False` for one."""

    def __init__(
        self, gates: Any, degree: int, method: str = "auto", n_jobs: int | None = None, repeated: bool = True
    ) -> None:
        if method not in ("auto", *METHODS):
            raise ValueError(f"method must be one of {('auto', *METHODS)}, not {method!r}.")
        self.gates = read_gates(gates)
        if not self.gates.n_rows:
            raise ValueError("gates has no rows.")
        self.degree = read_degree(degree, self.gates.n_gates)
        is_small = self.gates.n_rows * self.gates.n_gates < _FEW_CELLS
        self._n_threads = 1 if n_jobs is None and is_small and self.degree <= 3 else count_threads(n_jobs)
        self.engine: Engine
        if method == "auto":
            self.method, self.engine = _choose_engine(self.gates, self.degree, repeated)
        else:
            self.method, self.engine = method, _ENGINES[method](self.gates, self.degree)
        self._fingerprints = fingerprint_rows(self.gates)

    def search(
        self, gradients: np.ndarray, hessians: np.ndarray | None = None, **options: Any
    ) -> tuple[Certificate, list[tuple[int, ...]]]:
        """The residuals are (n_outputs, n_rows), already weighted. The options are those of `Request`."""
        request, n_rows = Request(**options), self.gates.n_rows
        gradients, hessians = read_residuals(n_rows, gradients, hessians)
        data_hash = finish_hash(n_rows, self.gates.n_gates, sum_rows(self._fingerprints, gradients, hessians))
        encoding = request.encoding(n_rows, find_peaks(gradients, hessians), hessians is not None)
        residuals = encoding.encode(gradients, hessians)
        with thread_pool(self._n_threads) as pool:
            query = Query(pool, residuals, sum_pairs(residuals), encoding.penalty, request.pool_size)
            outcome = self.engine.run(query, encoding, request.work_allowed(n_rows, len(gradients)))
        return request.answer(query, encoding, outcome, self.degree, self.method, data_hash)


def best_conjunction(
    gates: Any,
    residuals: ArrayLike,
    degree: int = 3,
    method: str = "auto",
    budget: float | None = None,
    gradient_error: Any = 0,
    *,
    hessians: ArrayLike | None = None,
    lam: float = 1.0,
    n_jobs: int | None = None,
) -> Certificate:
    """Find the conjunction of gates that best matches the residuals, and certify it.

    The score is ``|sum of residuals| / (1 + number of gates)`` over the rows where every gate holds. Ties go
    to fewer gates, then to earlier gates, then to the earlier output.

    Parameters
    ----------
    gates : array-like or scipy.sparse matrix of shape (n_rows, n_gates)
        Boolean, or 0 and 1.
    residuals : array-like of shape (n_rows,) or (n_rows, n_outputs)
        With several outputs, a conjunction scores by its best one. Multiply any row weights in.
    degree : int, default=3
        The most gates in a conjunction.
    method : {"auto", "exhaustive", "scan", "prefix", "histogram"}, default="auto"
        Every method that finishes gives the same certificate. "auto" takes the cheapest by estimate.
    budget : number, optional
        The work allowed, in units of roughly a nanosecond that are counted, not timed. When it runs out the
        certificate keeps an open gap. The default is a few seconds, and grows with the rows; ``math.inf``
        lifts it.
    gradient_error : number, default=0
        A bound on the summed absolute error of the residuals, which widens the allowance.
    hessians : array-like of shape (n_rows,) or (n_rows, n_outputs), optional
        Selects the centred Newton score, ``(G - H * G_all / H_all)**2 / (H * (1 - H / H_all) + lam)``, where
        G and H sum residuals and hessians over the conjunction's rows.
    lam : float, default=1.0
        The Newton score's penalty; positive.
    n_jobs : int, optional
        Threads; by default every core. The result does not depend on it.

    Returns
    -------
    Certificate
        With `conjunction`, `score`, `upper_bound` and `allowance`.

    Examples
    --------
    >>> found = best_conjunction([[1, 1], [1, 0], [0, 1], [0, 0]], [6, -5, -4, 3], degree=2)
    >>> found.conjunction, found.score, found.optimal
    ((0, 1), Fraction(2, 1), True)
    """
    gates, gradients = read_gates(gates), read_columns(residuals, "residuals")
    hessians = None if hessians is None else read_columns(hessians, "hessians")
    if budget is None:
        budget = _LONE_QUERY_BUDGETS * default_budget(gates.n_rows, len(gradients))
    searcher = Searcher(gates, degree, method, n_jobs, repeated=False)
    return searcher.search(gradients, hessians, lam=lam, budget=budget, gradient_error=gradient_error)[0]

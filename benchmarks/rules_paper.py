"""The fitting studies of "Certified Candidate Search": against SGD at equal passes, and time to a gap."""

import time
from functools import partial
from itertools import combinations
from types import SimpleNamespace

import numpy as np
from scipy.special import logsumexp
from sklearn import datasets

from benchmarks._planted import paper_problem
from benchmarks._publish import publish
from screening_plugins import RuleClassifier, RuleRegressor
from screening_plugins.conjunctions._fitting._frank_wolfe import FrankWolfeSettings, fit_frank_wolfe
from screening_plugins.conjunctions._fitting._rows import Given
from screening_plugins.conjunctions._rule import rule_column
from screening_plugins.conjunctions._search._searcher import Searcher
from screening_plugins.data import read_table

COMMAND = "python -m benchmarks.rules_paper"
RADIUS, CAPS, N_SPLITS, MOST_ROWS = 40.0, (20, 50), 5, 600
# Each method takes the best of four settings on the validation rows.
STEP_SIZES = np.array([0.003, 0.03, 0.3, 3.0])
CORRECTIVE_CHOICES = {  # of max_rules and radius
    "corrective": [(size, RADIUS) for size in (3, 6, 12, 200)],
    "corrective, own radius": [(200, RADIUS / divisor) for divisor in (8, 4, 2, 1)],
}
METHODS = (*CORRECTIVE_CHOICES, "SGD-1", "SGD-32")
# Held-out tilted risk at 50 passes: corrective, SGD-1, SGD-32.
PAPER_RISKS = {
    "Linear regression": (0.01116, 0.01212, 0.14507),
    "XOR": (1.15e-20, 2.38e-9, 0.16043),
    "Two moons": (0.37857, 0.38818, 0.38477),
    "Breast cancer": (0.24573, 0.24815, 0.30222),
    "Iris": (0.24756, 0.29126, 0.41478),
    "Digits": (1.54305, 1.55504, 1.57854),
    "Sparse interactions": (0.001219, 0.48599, 0.96919),
}
PAPER_MILLISECONDS = {
    "Sparse 64": (105, 106, 155),
    "Sparse 512": (235, 254, 286),
    "Digits 3 v 8": (447, 479, 199),
}
VARIANTS = (("corrective", "scan"), ("corrective", "prefix"), ("pairwise", "scan"))


def make_task(name, random):
    """Columns, target (floats for regression), and the bins of a numeric column."""
    if name == "Linear regression":
        X = random.random((MOST_ROWS, 8)) < 0.5
        return X, X @ random.normal(size=8) + random.normal(0, 0.15, MOST_ROWS), 2
    if name == "XOR":
        X = random.random((MOST_ROWS, 2)) < 0.5
        return X, (X[:, 0] ^ X[:, 1]).astype(int), 2
    if name == "Sparse interactions":
        X = random.random((MOST_ROWS, 24)) < 0.5
        return X, (X[:, :3] & X[:, 3:6]) @ [2.0, -1.5, 1.0], 2
    if name == "Two moons":
        return *datasets.make_moons(MOST_ROWS, noise=0.25, random_state=random.integers(2**31)), 8
    if name == "Digits":
        X, y = datasets.load_digits(return_X_y=True)
        return X > 8, y, 2
    loader = {"Iris": datasets.load_iris, "Breast cancer": datasets.load_breast_cancer}[name]
    return *loader(return_X_y=True), 4 if name == "Iris" else 2


def losses_and_slopes(margins, y):
    """For margins shaped (..., n_rows, n_outputs)."""
    if y.dtype.kind == "f":
        return (margins[..., 0] - y) ** 2 / 2, margins - y[:, None]
    n_outputs = margins.shape[-1]
    if n_outputs == 1:
        margins = np.concatenate([0 * margins, margins], axis=-1)
    logs = margins - np.logaddexp.reduce(margins, axis=-1, keepdims=True)
    slopes = np.exp(logs) - (np.arange(margins.shape[-1]) == y[:, None])
    return -logs[..., np.arange(len(y)), y], slopes[..., -n_outputs:]


def tilted_risk(margins, y):
    return logsumexp(losses_and_slopes(margins, y)[0], axis=-1) - np.log(len(y))


def model_risk(model, X, y):
    # At temperature 1 the log-odds are twice the fitted margins.
    margins = model.predict(X) if y.dtype.kind == "f" else model.decision_function(X) / 2
    return tilted_risk(margins.reshape(len(y), -1), y)


def project(weights):
    """The nearest point of the L1 ball."""
    sizes = np.sort(np.abs(weights).ravel())[::-1]
    shrink = max(((sizes.cumsum() - RADIUS) / np.arange(1, sizes.size + 1)).max(), 0)
    return np.sign(weights) * np.maximum(np.abs(weights) - shrink, 0)


def sgd(atoms, y, n_outputs, batch, random):
    """Yields the weights at every step size after each pass, with steps that decay as its square root."""
    weights = np.zeros((len(STEP_SIZES), atoms.shape[1], n_outputs))
    for epoch in range(1, max(CAPS) + 1):
        for rows in np.array_split(random.permutation(len(y)), -(-len(y) // batch)):
            used = np.flatnonzero(atoms[rows].any(axis=0))
            columns = atoms[rows][:, used]
            losses, slopes = losses_and_slopes(columns @ weights[:, used], y[rows])
            # Without these caps the larger step sizes overflow at once.
            slopes = np.clip(np.exp(np.minimum(losses, 5))[..., None] * slopes, -10, 10)
            weights[:, used] -= STEP_SIZES[:, None, None] / epoch**0.5 / len(rows) * (columns.T @ slopes)
        weights = np.array([project(one) for one in weights])
        yield weights


def one_split(name, split):
    random = np.random.default_rng(split)
    X, y, max_bins = make_task(name, random)
    order = random.permutation(len(y))[:MOST_ROWS]
    train, validation, test = np.split(order, [len(order) * 3 // 5, len(order) * 4 // 5])
    is_regression = y.dtype.kind == "f"
    if is_regression:
        y = (y - y[train].mean()) / y[train].std()
    risks = {}
    for cap in CAPS:
        settings = {"temperature": 1, "max_passes": cap, "tol": 0, "max_bins": max_bins}
        estimator = partial(
            RuleRegressor if is_regression else RuleClassifier, negations=name != "Digits", **settings
        )
        for method, choices in CORRECTIVE_CHOICES.items():
            models = [
                estimator(size, 2, "corrective", radius=radius).fit(X[train], y[train])
                for size, radius in choices
            ]
            model = min(models, key=lambda model: model_risk(model, X[validation], y[validation]))
            risks[cap, method] = model_risk(model, X[test], y[test])
    table = read_table(X)
    terms = [term for degree in range(3) for term in combinations(model.gates_, degree)]
    atoms = np.column_stack([rule_column(term, table) / (1 + len(term)) for term in terms])
    for batch in (1, 32):
        passes = sgd(atoms[train], y[train], np.size(model.intercept_), batch, random)
        for cap, weights in enumerate(passes, start=1):
            if cap in CAPS:
                best = weights[tilted_risk(atoms[validation] @ weights, y[validation]).argmin()]
                risks[cap, f"SGD-{batch}"] = tilted_risk(atoms[test] @ best, y[test])
    return [
        {"task": name, "split": split, "passes": cap}
        | {method: float(risks[cap, method]) for method in METHODS}
        for cap in CAPS
    ]


def equal_passes():
    raw = [row for name in PAPER_RISKS for split in range(N_SPLITS) for row in one_split(name, split)]
    table = []
    for name, paper in PAPER_RISKS.items():
        risks = {
            cap: np.array(
                [[row[m] for m in METHODS] for row in raw if (row["task"], row["passes"]) == (name, cap)]
            )
            for cap in CAPS
        }
        wins = {cap: (risks[cap][:, :2] < risks[cap][:, 2:].min(axis=1)[:, None]).sum(axis=0) for cap in CAPS}
        table.append(
            {"task": name}
            | dict(zip(METHODS, risks[50].mean(axis=0).tolist(), strict=True))
            | {f"splits won at {cap} passes": ", ".join(map(str, wins[cap])) for cap in CAPS[::-1]}
            | {"the paper's three": ", ".join(f"{risk:.3g}" for risk in paper)}
        )
    publish("rules_equal_passes", table, COMMAND, raw=raw)


def gap_problem(name, seed):
    if name.startswith("Sparse"):
        return paper_problem(1200, int(name.split()[1]), seed)
    X, y = datasets.load_digits(return_X_y=True)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero((y == 3) | (y == 8)))[:250]
    return X[rows] > 8, y[rows]


def time_to_gap(gates, y, solver, method):
    """From ready gates to the gap, building the index included, as in the paper."""
    model = RuleClassifier(negations=False)
    _, problem, objective = model._read(Given(gates, y))
    _, _, risk, spelling = model._prepare(problem, objective._replace(temperature=1.0))
    (block,) = risk.blocks.fetch()
    start = time.process_time()
    searcher = Searcher(block.gates, 3, method, n_jobs=1)

    def linear(point):
        found, _ = searcher.search(*block.residuals(point.probe, False))
        return found, spelling.term(found.conjunction)

    settings = FrankWolfeSettings(solver == "corrective", RADIUS, 0.02, 300, 300)
    outcome = fit_frank_wolfe(risk, SimpleNamespace(linear=linear), settings)
    return {"ms": 1000 * (time.process_time() - start), "passes": outcome.n_passes, "gap": outcome.gap}


def times_to_gap():
    table, raw = [], []
    for name, paper in PAPER_MILLISECONDS.items():
        for (solver, method), paper_ms in zip(VARIANTS, paper, strict=True):
            runs = [time_to_gap(*gap_problem(name, seed), solver, method) for seed in range(3)]
            variant = {"task": name, "solver": f"{solver}, {method}"}
            raw += [variant | run for run in runs]
            table.append(
                variant
                | {f"median {key}": float(np.median([run[key] for run in runs])) for key in ("passes", "ms")}
                | {
                    "reached the gap": f"{sum(run['gap'] <= 0.02 for run in runs)} of 3",
                    "the paper's ms": paper_ms,
                }
            )
    publish("rules_time_to_gap", table, COMMAND, raw=raw)


if __name__ == "__main__":
    times_to_gap()
    equal_passes()

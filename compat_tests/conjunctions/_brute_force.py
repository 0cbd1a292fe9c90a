"""Small random search problems, and their exact answers by trying every conjunction."""

import itertools
from fractions import Fraction

import numpy as np

from screening_plugins.conjunctions._matrix import CodedGates

METHODS = ["exhaustive", "scan", "prefix", "histogram", "auto"]


def coded_gates(random, n_rows, n_columns, n_codes=4):
    """Thresholds both ways that skip a missing code, or categories and their negations."""
    members = []
    for _ in range(n_columns):
        length = random.integers(2, n_codes + 1)
        if random.random() < 0.5:
            below = np.tri(length - 1, length, dtype=bool)
            members.append(np.vstack([below, ~below & (np.arange(length) < length - 1)]))
        else:
            members.append(np.vstack([np.eye(length, dtype=bool), ~np.eye(length, dtype=bool)]))
    codes = np.array([random.integers(sets.shape[1], size=n_rows) for sets in members], np.uint8)
    return CodedGates(codes, members)


def draw_problem(seed, newton):
    """Few rows and small integers, so that ties, copies and empty supports are the rule."""
    random = np.random.default_rng(seed)
    n_rows, n_outputs = random.choice([1, 2, 7, 30, 70, 130]), random.choice([1, 1, 3])
    if seed % 3:
        gates = random.random((n_rows, random.integers(1, 9))) < random.choice([0.1, 0.5, 0.9])
        gates = np.hstack([gates, gates[:, :1], ~gates[:, -1:]])
    else:
        gates = coded_gates(random, n_rows, 3).by_gate().T[:, :12]
    gates = gates[:, random.permutation(gates.shape[1])]
    residuals = random.integers(-2, 3, (n_rows, n_outputs)).astype(float)
    if seed % 2:
        rows = gates[:, :3].all(axis=1)
        residuals[rows] += 4
        residuals[~rows] *= seed % 4 == 1
        residuals[0] -= residuals.sum(axis=0)
    hessians = random.integers(1, 4, residuals.shape) / 4 if newton else None
    return gates, residuals, hessians, int(random.integers(0, 5))


def exact_scores(gates, residuals, hessians, degree, lam=1):
    """Each (conjunction, output) and its score on the unrounded residuals, in the order that breaks ties."""
    as_fractions = np.vectorize(Fraction, otypes=[object])
    gradients = as_fractions(residuals.reshape(len(gates), -1))
    weights = gradients if hessians is None else as_fractions(hessians.reshape(len(gates), -1))
    # Over a common denominator the sums are integers, which add far faster than fractions.
    scale = max(value.denominator for value in [*gradients.flat, *weights.flat])
    gradients, weights = (np.vectorize(int, otypes=[object])(a * scale) for a in (gradients, weights))
    totals = list(zip(gradients.sum(axis=0), weights.sum(axis=0), strict=True))
    scores = {}
    for size in range(degree + 1):
        for conjunction in itertools.combinations(range(gates.shape[1]), size):
            rows = gates[:, conjunction].all(axis=1)
            for output, (total_gradient, total_hessian) in enumerate(totals):
                gradient, hessian = gradients[rows, output].sum(), weights[rows, output].sum()
                if hessians is None:
                    score = Fraction(abs(gradient), 1 + size)
                else:
                    share = Fraction(hessian, total_hessian)
                    spread = hessian * (1 - share) + Fraction(lam) * scale
                    score = (gradient - share * total_gradient) ** 2 / spread
                scores[conjunction, output] = score / scale
    return scores

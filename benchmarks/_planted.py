"""Synthetic Boolean problems with seven active gates a row."""

import numpy as np
from scipy.special import expit

ACTIVE = 7


def planted_rules(
    n_rows: int, n_gates: int, seed: int, n_rules: int = 20
) -> tuple[np.ndarray, np.ndarray, list[tuple[int, ...]]]:
    """Gates, 0/1 labels, and the rules of degree 2 or 3 that each move the logit by 3, up or down.

    Half the rows hold a whole rule, and every row holds one or two rules short of a gate, so that no
    part of a rule gives the rule away.
    """
    random = np.random.default_rng(seed)
    rules = [np.sort(random.choice(n_gates, random.integers(2, 4), replace=False)) for _ in range(n_rules)]
    gates = np.zeros((n_rows, n_gates), dtype=bool)
    for row in gates:
        if random.random() < 0.5:
            row[rules[random.integers(n_rules)]] = True
        for decoy in random.integers(n_rules, size=random.integers(1, 3)):
            row[random.permutation(rules[decoy])[1:]] = True
        row[random.choice(np.flatnonzero(~row), ACTIVE - row.sum(), replace=False)] = True
    holds = np.column_stack([gates[:, rule].all(axis=1) for rule in rules])
    labels = random.random(n_rows) < expit(holds @ np.resize([3.0, -3.0], n_rules))
    return gates, labels.astype(np.int64), [tuple(rule.tolist()) for rule in rules]

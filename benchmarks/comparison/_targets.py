"""The figures that the package is held to, and whether the raw rows meet them."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ._names import HOSTS, NAMES, REFERENCE
from ._parts import Parts, callback_cases
from ._ratios import mean_ratio, paired_ratios

TRAINER_TARGETS = (
    ("Loss", "catboost/default", 1.0),
    ("Loss", "lightgbm/tuned", 1.02),
    ("Loss", "perpetual", 1.0),
    ("Time", "catboost/default", 0.1),
    ("Time", "lightgbm/tuned", 0.1),
)
CALLBACK_TARGETS = (
    ("Loss to early stopping", "early", mean_ratio, 0.97),
    ("Worst table to early stopping", "early", pd.Series.max, 1.1),
    ("Loss to early stopping + refit", "refit", mean_ratio, 1.0),
)


def _target(model: str, measure: str, limit: float, figures: Mapping[str, float]) -> dict[str, str]:
    """`figures` has an entry for each case in which the target must hold; NaN if it was not run."""
    faults = {
        "**missed**": [case for case, figure in figures.items() if figure > limit],
        "not run": [case for case, figure in figures.items() if np.isnan(figure)],
    }
    results = [
        word if len(cases) == len(figures) else f"{word}: {'; '.join(cases)}"
        for word, cases in faults.items()
        if cases
    ]
    return {
        "Model": model,
        "Measure": measure,
        "At most": f"{limit:g}",
        "Result": ". ".join(results) or "met",
    }


def targets(parts: Parts) -> Iterator[dict[str, str]]:
    for figure, peer, limit in TRAINER_TARGETS:
        ratios = paired_ratios(parts.sampled, "trainer", peer, "loss" if figure == "Loss" else "seconds")
        yield _target("Trainer", f"{figure} to {NAMES[peer]}", limit, {"": mean_ratio(ratios)})
    worst = paired_ratios(parts.sampled, "trainer", REFERENCE).max()
    yield _target("Trainer", f"Worst table to {NAMES[REFERENCE]}", 1.05, {"": worst})
    worst = paired_ratios(parts.noise, "trainer", "constant").max()
    yield _target("Trainer", "Worst table of pure noise to a constant", 1.01, {"": worst})
    for measure, rival, summary, limit in CALLBACK_TARGETS:
        figures = {
            case: summary(paired_ratios(results, name.format("screening"), name.format(rival)))
            for case, results, name in callback_cases(parts)
        }
        yield _target("Callbacks", measure, limit, figures)
    rounds = parts.noise.groupby("contender")["rounds"].max()
    figures = {name: rounds.get(f"{host}/screening/d6", np.nan) for host, name in HOSTS.items()}
    yield _target("Callbacks", "Most rounds on pure noise", 30, figures)

"""Ratios of one contender's figures to each other's, on the splits that both have finished."""

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks._contenders import CONTENDERS

Row = dict[str, object]
COSTS = {
    "Fit time": "fit_seconds",
    "Leaves": "leaves",
    "Prediction time": "predict_seconds",
    "One row's time": "predict_one_seconds",
}


def ratios(results: pd.DataFrame, subject: str, rival: str, figure: str = "loss") -> pd.Series:
    """For each table, the geometric mean over shared splits of the subject's figure to the rival's."""
    figures = results.set_index(["table", "split"])
    top, bottom = (figures.loc[figures["contender"] == name, figure] for name in (subject, rival))
    return np.exp(np.log((top / bottom).dropna()).groupby("table").mean())


def _rivals(results: pd.DataFrame, subject: str) -> dict[str, str]:
    """The title of each contender that shares a split with the subject, the strongest first."""
    losses = {name: ratios(results, subject, name) for name in results["contender"].unique()}
    names = [name for name, loss in losses.items() if name != subject and len(loss)]
    names.sort(key=lambda name: -losses[name].median())
    return {name: CONTENDERS[name].title if name in CONTENDERS else name for name in names}


def _significant(ratio: float) -> str:
    return np.format_float_positional(ratio, precision=2, fractional=False, trim="-")


def summary(results: pd.DataFrame, subject: str = "trainer") -> list[Row]:
    """A row for each rival. Below 1, the subject is better. Costs are geometric means over the tables."""
    rows = []
    for rival, title in _rivals(results, subject).items():
        loss = ratios(results, subject, rival)
        costs = {label: ratios(results, subject, rival, figure) for label, figure in COSTS.items()}
        rows.append(
            {
                "Against": title,
                "Median loss": f"{loss.median():.3f}",
                "Worst table": f"{loss.max():.3f} ({loss.idxmax()})",
                "Geometric mean": f"{gmean(loss):.3f}",
                "Tables won": f"{(loss < 1).sum()} of {len(loss)}",
            }
            | {label: _significant(gmean(cost)) if len(cost) else None for label, cost in costs.items()}
        )
    return rows


def by_table(results: pd.DataFrame, subject: str = "trainer") -> list[Row]:
    """The subject's own figures on each table, as means over the splits, then its loss over each rival's."""
    own = results[results["contender"] == subject].groupby("table")[["loss", "fit_seconds", "leaves"]].mean()
    losses = {rival: ratios(results, subject, rival) for rival in _rivals(results, subject)}
    return [
        {"Table": table, "Loss": loss, "Fit, s": f"{seconds:.2f}", "Leaves": f"{leaves:,.0f}"}
        | {rival: f"{ratio[table]:.3f}" if table in ratio else None for rival, ratio in losses.items()}
        for table, loss, seconds, leaves in own.itertuples()
    ]

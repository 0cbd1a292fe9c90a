"""The accuracy benchmark's tables and picture. Every mean over the tables is geometric."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.stats import gmean

from benchmarks._contenders import CONTENDERS, OURS

HEADLINE = [
    ("xgboost-callback", "xgboost-early"),
    ("lightgbm-callback", "lightgbm-early"),
    ("trainer", "catboost"),
    ("features", "tuned"),
]
OTHERS = [
    *((f"{host}-callback", f"{host}-refit") for host in ("xgboost", "lightgbm")),
    *(("trainer", peer) for peer in ("chimeraboost", "tuned", "unscreened")),
]
BASELINE = "lightgbm-early"


def pairs(results: pd.DataFrame, chosen: Iterable[tuple[str, str]]) -> list[dict[str, str]]:
    """A row for each pair of contenders, on the tables that both have finished."""
    rows, figures = [], results.pivot(index="table", columns="contender")
    for pair in chosen:
        losses = figures["loss"].reindex(columns=pair).dropna()
        if len(losses):
            ratios = losses[pair[0]] / losses[pair[1]]
            own, peer = gmean(figures["fit_seconds"].loc[losses.index, list(pair)].astype(float))
            rows.append(
                {"Ours": CONTENDERS[pair[0]].title, "Peer": CONTENDERS[pair[1]].title}
                | {"Test loss": f"{gmean(ratios) - 1:+.1%}", "Worst table": f"{ratios.max() - 1:+.1%}"}
                | {"CPU seconds": f"{own:.2g}", "Peer's seconds": f"{peer:.2g}"}
            )
    return rows


def draw(results: pd.DataFrame, path: Path) -> None:
    figures = results.pivot(index="table", columns="contender", values=["loss", "fit_seconds"])
    changes = 100 * np.expm1(np.log(figures["loss"].div(figures["loss", BASELINE], axis=0)).mean())
    seconds = np.exp(np.log(figures["fit_seconds"]).mean())
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for name in changes.index.drop("unscreened", errors="ignore"):
        colour, point = "#0b62c4" if name in OURS else "#666666", (seconds[name], changes[name])
        axes.plot(*point, "o", color=colour)
        axes.annotate(
            CONTENDERS[name].title, point, (6, -3), textcoords="offset points", color=colour, size=9
        )
    axes.set(xscale="log", xlim=(seconds.min() / 1.5, seconds.max() * 20))
    axes.set(xlabel="CPU seconds to fit", ylabel="Test loss beside LightGBM, stopped early")
    axes.set_title("Lower and further left is better. This package is blue.", loc="left", size=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):  # text stays text, and reruns agree
        figure.savefig(path, metadata={"Date": None})

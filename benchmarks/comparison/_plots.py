"""The plots of docs/benchmarks.md, as SVG."""

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from screening_plugins.compare._report import STYLE, as_svg, loss_against_time

from ._names import NAMES, OURS, REFERENCE
from ._ratios import interval, mean_ratio, paired_ratios


def overview_plot(sampled: pd.DataFrame) -> str:
    points = []
    for key, name in NAMES.items():
        ratios = paired_ratios(sampled, key, REFERENCE)
        if len(ratios) and key != "ibu-boost":  # It lies so far out that the rest would be one dot.
            seconds = mean_ratio(paired_ratios(sampled, key, REFERENCE, "seconds"))
            low, high = interval(ratios)
            point = {"name": name, "ours": key in OURS, "seconds": seconds, "loss": mean_ratio(ratios)}
            points.append(point | {"low": low, "high": high})
    points.sort(key=lambda point: point["loss"])
    return loss_against_time(points, f"CPU time, relative to {NAMES[REFERENCE]}", "Relative test loss")


@matplotlib.rc_context(STYLE)
def tables_plot(sampled: pd.DataFrame) -> str:
    references = dict(zip(OURS, (REFERENCE, REFERENCE, "xgboost/early/d6"), strict=True))
    ratios = pd.DataFrame(
        {OURS[key]: paired_ratios(sampled, key, rival) for key, rival in references.items()}
    )
    ratios = ratios.loc[ratios.mean(axis=1).sort_values(ascending=False).index]
    figure = Figure(figsize=(8.6, 6))
    axes = figure.subplots()
    for (name, column), marker in zip(ratios.items(), "os^", strict=True):
        axes.plot(column.clip(0.5, 1.5), column.index, marker, label=name, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Test loss relative to early stopping (ratios past 0.5 or 1.5 are drawn there)")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return as_svg(figure)

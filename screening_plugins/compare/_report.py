"""The HTML report: one page with its plots inside, which loads nothing and runs no script."""

from importlib.resources import files
from io import StringIO
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from ._contenders import CONSTANT
from ._metrics import CLASSES
from ._summary import Summary, decimals_for, shortfalls, table_rows

OURS, OTHERS = "#0b6bcb", "#6b7280"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "screening-plugins",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "figure.constrained_layout.use": True,
}


def as_svg(figure: Figure) -> str:
    text = StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _label_plainly(axis: Axis) -> None:
    """Mark a logarithmic axis with 0.1, 0.2, 0.5 and not with powers of ten."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


@matplotlib.rc_context(STYLE)
def loss_against_time(points: list[dict[str, Any]], time_label: str, loss_label: str) -> str:
    """Points are numbered by rank and named in the legend, since names beside them would collide."""
    figure = Figure(figsize=(8.6, 4))
    axes = figure.subplots()
    for rank, point in enumerate(points, 1):
        color, place = OURS if point["ours"] else OTHERS, (point["seconds"], point["loss"])
        axes.vlines(place[0], point["low"], point["high"], color=color, alpha=0.35)
        axes.plot(
            *place, "o", color=color, markersize=14, markeredgecolor="white", label=f"{rank}  {point['name']}"
        )
        axes.text(*place, str(rank), color="white", size=8, weight="bold", ha="center", va="center_baseline")
    axes.set(xscale="log", xlabel=time_label, ylabel=loss_label)
    _label_plainly(axes.xaxis)
    figure.legend(loc="outside right upper", frameon=False, markerscale=0.6)
    return as_svg(figure)


@matplotlib.rc_context(STYLE)
def _pilot_curves(contenders: list[dict[str, Any]]) -> str:
    figure = Figure(figsize=(8.6, 3))
    axes = figure.subplots()
    for figures in contenders:
        curve = np.array(figures["pilot_curve"])
        # Each contender reports a loss in its own units, some of which can be negative.
        left = (curve - curve.min()) / (np.ptp(curve) or 1)
        (line,) = axes.plot(np.arange(1, len(curve) + 1), left, label=figures["name"])
        axes.plot(curve.argmin() + 1, 0, "o", color=line.get_color())
    # One contender may run a hundred times as long as another.
    axes.set(xlabel="Round", xscale="log", ylabel="Held-out loss, from its lowest\nto its highest")
    _label_plainly(axes.xaxis)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return as_svg(figure)


@matplotlib.rc_context(STYLE)
def _calibration(bins: list[dict[str, float]], task: str) -> str:
    predicted, observed, low, high = (
        [row[key] for row in bins] for key in ("predicted", "observed", "low", "high")
    )
    figure = Figure(figsize=(8.6, 3.4))
    axes = figure.subplots()
    if task == "regression":
        axes.axhline(0, linestyle="--", color=OTHERS)
        axes.fill_between(
            predicted, low, high, color=OURS, alpha=0.15, linewidth=0, label="Eight rows in ten"
        )
        axes.plot(predicted, np.subtract(observed, predicted), "o-", color=OURS, label="Mean")
        axes.set(xlabel="Predicted", ylabel="Actual less predicted")
        axes.legend(frameon=False)
    else:  # A single row's residual says little about a probability or a rate.
        axes.plot(*[[min(*predicted, *observed), max(*predicted, *observed)]] * 2, "--", color=OTHERS)
        axes.plot(predicted, observed, "o-", color=OURS)
        axes.set(xlabel="Predicted rate", ylabel="Actual rate")
    if task in CLASSES:
        axes.set(xlabel="Predicted probability", ylabel="How often it came true")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    return as_svg(figure)


def _point(figures: dict[str, Any]) -> dict[str, Any]:
    score, noise = figures["score"], figures["noise"]
    return figures | {
        "seconds": figures["fit_seconds"],
        "loss": score,
        "low": score - noise,
        "high": score + noise,
    }


def render_report(summary: Summary) -> str:
    contenders = summary["contenders"]
    piloted = [figures for figures in contenders if figures["pilot_curve"]]
    headings, *rows = table_rows(summary)
    points = [_point(figures) for figures in contenders]
    if points[1:] and points[-1]["name"] == CONSTANT.name:  # It would squeeze the others into a corner.
        points.pop()
    # The plots are inserted unescaped, so they must never hold text from the user's table.
    plots = {
        "scatter": loss_against_time(points, "Seconds a fit", headings[1]),
        "pilots": piloted and _pilot_curves(piloted),
        "calibration": summary["calibration"] and _calibration(summary["calibration"], summary["task"]),
    }
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(page, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return template.render(
        summary,
        headings=headings,
        cells=rows,
        plots=plots,
        shortfalls=shortfalls(summary),
        decimals_for=decimals_for,
    )

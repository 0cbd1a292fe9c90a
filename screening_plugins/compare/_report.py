"""The HTML report: one page with its plots inside, which loads nothing and runs no script."""

from importlib.resources import files
from io import StringIO
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from ._summary import Summary, table_rows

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
def _by_round(contenders: list[dict[str, Any]]) -> str:
    figure = Figure(figsize=(8.6, 3.3))
    thresholds, acceptance = figure.subplots(1, 2)
    for figures in contenders:
        history = pd.DataFrame(figures["history"])
        recent = history[["kept", "proposed"]].rolling(5, min_periods=1).sum()
        thresholds.plot(history["round"] + 1, history["threshold"], label=figures["name"])
        acceptance.plot(history["round"] + 1, recent["kept"] / recent["proposed"].clip(lower=1))
    for axes in (thresholds, acceptance):
        axes.set(xlabel="Round", xscale="log")  # one contender may run a hundred times as long as another
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    thresholds.set(ylabel="Learned threshold", yscale="log")
    _label_plainly(thresholds.yaxis)
    acceptance.set(ylabel="Splits accepted, last 5 rounds", ylim=(0, 1.02))
    acceptance.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return as_svg(figure)


def _point(figures: dict[str, Any]) -> dict[str, Any]:
    loss, spread = figures["loss"], figures["loss_std"]
    return figures | {"seconds": figures["fit_seconds"], "low": max(loss - spread, 0), "high": loss + spread}


def render_report(summary: Summary) -> str:
    contenders = summary["contenders"]
    screened = [figures for figures in contenders if figures["history"]]
    headings, *rows = table_rows(summary)
    # The plots are inserted unescaped, so they must never hold text from the user's table.
    scatter = loss_against_time([_point(figures) for figures in contenders], "Seconds a fit", headings[1])
    by_round = _by_round(screened) if screened else None
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(page, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return template.render(summary, headings=headings, cells=rows, scatter=scatter, by_round=by_round)

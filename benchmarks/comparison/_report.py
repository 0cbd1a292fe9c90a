"""Generates the callbacks' tables in docs/benchmarks.md from the raw rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._publish import publish
from benchmarks._tables import CHOOSE, REPORT

from ._parts import HOSTS, Parts, callback_cases, divide
from ._ratios import interval, mean_ratio, paired_ratios

Row = dict[str, Any]


def _rounded(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.3f}"


def _with_interval(ratios: pd.Series) -> str:
    return "{:.3f} ({:.2f} to {:.2f})".format(mean_ratio(ratios), *interval(ratios)) if len(ratios) else ""


def _compare(results: pd.DataFrame, contender: str, reference: str) -> Row:
    ratios = paired_ratios(results, contender, reference)
    if ratios.empty:
        return {}
    halves = (_rounded(mean_ratio(ratios[ratios.index.isin(half)])) for half in (CHOOSE, REPORT))
    return {
        "Loss": _with_interval(ratios),
        "Median": _rounded(ratios.median()),
        "Choose / report": " / ".join(halves),
        "Worst table": f"{ratios.max():.2f} {ratios.idxmax()}",
        "Time": f"{mean_ratio(paired_ratios(results, contender, reference, 'seconds')):.3g}",
        "Tables": len(ratios),
    }


def _callbacks(parts: Parts) -> Iterator[Row]:
    for case, results, name in callback_cases(parts):
        ours = name.format("screening")
        to_refit = _with_interval(paired_ratios(results, ours, name.format("refit")))
        figures = _compare(results, ours, name.format("early"))
        yield {"Screening in": case} | figures | {"Loss to refit": to_refit}


def _noise(noise: pd.DataFrame) -> Iterator[Row]:
    for host, name in HOSTS.items():
        key = f"{host}/screening/d6"
        ratios = paired_ratios(noise, key, "constant")
        yield {
            "Contender": f"{name} screening",
            "Loss": _rounded(mean_ratio(ratios)),
            "Worst table": _rounded(ratios.max()),
            "Most rounds": noise.loc[noise["contender"] == key, "rounds"].max(),
        }


def make_tables(results: pd.DataFrame) -> dict[str, list[Row]]:
    parts = divide(results)
    return {"callbacks": list(_callbacks(parts)), "noise": list(_noise(parts.noise))}


def write_docs(results: pd.DataFrame, command: str) -> None:
    for name, rows in make_tables(results).items():
        publish(f"comparison_{name}", rows, command)

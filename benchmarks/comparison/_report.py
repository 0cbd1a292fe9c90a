"""Generates the tables of docs/benchmarks.md from the raw rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._publish import ROOT, publish
from benchmarks._tables import CHOOSE, REPORT

from ._names import NAMES, OURS, REFERENCE
from ._parts import Parts, callback_cases, divide
from ._plots import overview_plot, tables_plot
from ._ratios import interval, mean_ratio, paired_ratios
from ._targets import targets

STRONG_PEERS = ("catboost/default", "lightgbm/tuned", "perpetual")
ABLATED_DEFAULTS = {"Host-like": "trainer/plain", "Ours": "trainer"}
ABLATED_STOPS = {"Early stopping": "/early", "Early stopping + refit": "/refit", "Screening": ""}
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


def _ranking(sampled: pd.DataFrame) -> Iterator[Row]:
    losses = pd.Series({key: mean_ratio(paired_ratios(sampled, key, REFERENCE)) for key in NAMES})
    for key in losses.dropna().sort_values().index:
        if key != REFERENCE:
            name = f"**{NAMES[key]}**" if key in OURS else NAMES[key]
            yield {"Contender": name} | _compare(sampled, key, REFERENCE)


def _callbacks(parts: Parts) -> Iterator[Row]:
    for case, results, name in callback_cases(parts):
        ours = name.format("screening")
        to_refit = _with_interval(paired_ratios(results, ours, name.format("refit")))
        figures = _compare(results, ours, name.format("early"))
        yield {"Screening in": case} | figures | {"Loss to refit": to_refit}


def _ablation(sampled: pd.DataFrame) -> Iterator[Row]:
    for defaults, name in ABLATED_DEFAULTS.items():
        for stop, suffix in ABLATED_STOPS.items():
            yield {"Defaults": defaults, "Stop": stop} | _compare(sampled, name + suffix, REFERENCE)


def _noise(noise: pd.DataFrame) -> Iterator[Row]:
    for key, name in OURS.items():
        ratios = paired_ratios(noise, key, "constant")
        yield {
            "Contender": name,
            "Loss": _rounded(mean_ratio(ratios)),
            "Worst table": _rounded(ratios.max()),
            "Most rounds": noise.loc[noise["contender"] == key, "rounds"].max(),
        }


def _by_table(sampled: pd.DataFrame) -> list[Row]:
    shown = [REFERENCE, "xgboost/early/d6", *STRONG_PEERS, *OURS]
    first = sampled[(sampled["split"] == 0) & sampled["contender"].isin(shown)]
    cells = first.assign(cell=first["failure"].astype(object).fillna(first["loss"]))
    table = cells.pivot(index="table", columns="contender", values="cell").reindex(columns=shown)
    table = table.astype(object).fillna("").rename(columns=NAMES)
    return table.rename_axis("Table").reset_index().to_dict("records")


def make_tables(results: pd.DataFrame) -> dict[str, list[Row]]:
    parts = divide(results)
    return {
        "all": list(_ranking(parts.sampled)),
        "trainer": [
            {"Trainer against": NAMES[key]} | _compare(parts.sampled, "trainer", key) for key in STRONG_PEERS
        ],
        "callbacks": list(_callbacks(parts)),
        "ablation": list(_ablation(parts.sampled)),
        "noise": list(_noise(parts.noise)),
        "targets": list(targets(parts)),
        "tables": _by_table(parts.sampled),
    }


def write_docs(results: pd.DataFrame, command: str) -> None:
    for name, rows in make_tables(results).items():
        publish(f"comparison_{name}", rows, command)
    for name, plot in {"overview": overview_plot, "tables": tables_plot}.items():
        image = ROOT / "docs" / "images" / f"comparison_{name}.svg"
        image.write_text(plot(divide(results).sampled), encoding="utf-8")

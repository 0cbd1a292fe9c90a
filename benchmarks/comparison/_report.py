"""Generates the tables and plots of docs/benchmarks.md from the raw rows."""

from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from benchmarks._publish import ROOT, publish
from benchmarks._tables import CHOOSE, REPORT, SAMPLE_ROWS
from screening_plugins.compare._report import STYLE, as_svg, loss_against_time

from ._plan import DEPTHS, LARGE_ROWS, NOISE_PREFIX
from ._ratios import interval, mean_ratio, paired_ratios

REFERENCE = "lightgbm/early/d6"
HOSTS = {"lightgbm": "LightGBM", "xgboost": "XGBoost"}
WAYS = {
    "default": "defaults",
    "early/d6": "early stopping",
    "refit/d6": "early stopping + refit",
    "gain/d6": "tuned minimum gain",
}
PEERS = {
    **{f"{host}/{way}": f"{name} {text}" for host, name in HOSTS.items() for way, text in WAYS.items()},
    **{f"catboost/{way}": f"CatBoost {text}" for way, text in WAYS.items()},
    "lightgbm/tuned": "LightGBM tuned",
    "perpetual": "Perpetual",
    "ibu-boost": "ibu-boost",
}
OURS = {
    "trainer": "Screening trainer",
    **{f"{host}/screening/d6": f"{name} screening" for host, name in HOSTS.items()},
}
NAMES = PEERS | OURS
ABLATION = {
    "trainer/plain/early": ("host-like", "early stopping"),
    "trainer/plain/refit": ("host-like", "early stopping + refit"),
    "trainer/plain": ("host-like", "screening"),
    "trainer/early": ("ours", "early stopping"),
    "trainer/refit": ("ours", "early stopping + refit"),
    "trainer": ("ours", "screening"),
}
TRAINER_TARGETS = (
    ("loss", "catboost/default", 1.0),
    ("loss", "lightgbm/tuned", 1.02),
    ("loss", "perpetual", 1.0),
    ("seconds", "catboost/default", 0.1),
    ("seconds", "lightgbm/tuned", 0.1),
)
Row = dict[str, Any]


def _rounded(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _compare(results: pd.DataFrame, contender: str, reference: str) -> Row:
    ratios = paired_ratios(results, contender, reference)
    if ratios.empty:
        return {}
    return {
        "Loss": _rounded(mean_ratio(ratios)),
        "95% interval": "{:.3f} to {:.3f}".format(*interval(ratios)),
        "Median": _rounded(ratios.median()),
        "Worst table": f"{ratios.max():.2f} {ratios.idxmax()}",
        "Choose half": _rounded(mean_ratio(ratios[ratios.index.isin(CHOOSE)])),
        "Report half": _rounded(mean_ratio(ratios[ratios.index.isin(REPORT)])),
        "Time": f"{mean_ratio(paired_ratios(results, contender, reference, 'seconds')):.3g}",
        "Tables": len(ratios),
    }


def _ranking(sampled: pd.DataFrame, names: dict[str, str], reference: str) -> list[Row]:
    rows = [{"Contender": name} | _compare(sampled, key, reference) for key, name in names.items()]
    return sorted((row for row in rows if "Loss" in row), key=lambda row: float(row["Loss"]))


def _callback_cases(sampled: pd.DataFrame, whole: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """A label, its rows, and the pattern of its contenders' names."""
    for host, name in HOSTS.items():
        for depth in DEPTHS:
            yield f"{name}, depth {depth}", sampled, f"{host}/{{}}/d{depth}"
        yield f"{name}, over {LARGE_ROWS:,} rows", whole, f"{host}/{{}}/d6"


def _callbacks(sampled: pd.DataFrame, whole: pd.DataFrame, rival: str) -> list[Row]:
    return [
        {"Screening in": label} | _compare(results, pattern.format("screening"), pattern.format(rival))
        for label, results, pattern in _callback_cases(sampled, whole)
    ]


def _target(claim: str, by_table: pd.Series, summary: Callable[[pd.Series], Any], limit: float) -> Row:
    row = {"Target": claim, "At most": f"{limit:g}", "Measured": "", "Tables": len(by_table)}
    if by_table.empty:
        return row | {"Result": "not run"}
    figure = summary(by_table)
    return row | {"Measured": f"{figure:.4g}", "Result": "met" if figure <= limit else "**missed**"}


def _trainer_targets(sampled: pd.DataFrame, noise: pd.DataFrame) -> Iterator[Row]:
    for figure, peer, limit in TRAINER_TARGETS:
        ratios = paired_ratios(sampled, "trainer", peer, figure)
        yield _target(f"Trainer: {figure} to {NAMES[peer]}", ratios, mean_ratio, limit)
    ratios = paired_ratios(sampled, "trainer", REFERENCE)
    yield _target(f"Trainer: worst table to {NAMES[REFERENCE]}", ratios, max, 1.05)
    yield _target(
        "Trainer: worst noise table to a constant", paired_ratios(noise, "trainer", "constant"), max, 1.01
    )


def _callback_targets(sampled: pd.DataFrame, whole: pd.DataFrame, noise: pd.DataFrame) -> Iterator[Row]:
    for host, name in HOSTS.items():
        ratios = paired_ratios(sampled, f"{host}/screening/d6", f"{host}/early/d6")
        yield _target(f"{name}, depth 6: any gain on early stopping", ratios, mean_ratio, 0.99)
        rounds = noise[noise["contender"] == f"{host}/screening/d6"].groupby("table")["rounds"].max().dropna()
        yield _target(f"{name}, depth 6: most rounds on pure noise", rounds, max, 30)
    for label, results, pattern in _callback_cases(sampled, whole):
        early, refit = (
            paired_ratios(results, pattern.format("screening"), pattern.format(way))
            for way in ("early", "refit")
        )
        yield _target(f"{label}: loss to early stopping", early, mean_ratio, 0.97)
        yield _target(f"{label}: worst table to early stopping", early, max, 1.1)
        yield _target(f"{label}: loss to early stopping + refit", refit, mean_ratio, 1.0)


def _by_table(sampled: pd.DataFrame) -> list[Row]:
    shown = [REFERENCE, "xgboost/early/d6", "catboost/default", "lightgbm/tuned", "perpetual", *OURS]
    first = sampled[(sampled["split"] == 0) & sampled["contender"].isin(shown)]
    cells = first.assign(cell=first["failure"].astype(object).fillna(first["loss"]))
    table = (
        cells.pivot(index="table", columns="contender", values="cell")
        .reindex(columns=shown)
        .astype(object)
        .fillna("")
    )
    return table.rename(columns=NAMES).rename_axis("Table").reset_index().to_dict("records")


def _noise(noise: pd.DataFrame) -> Iterator[Row]:
    for key, name in OURS.items():
        ratios = paired_ratios(noise, key, "constant")
        if len(ratios):
            figures = {"Loss": _rounded(mean_ratio(ratios)), "Worst table": _rounded(ratios.max())}
            yield {
                "Contender": name,
                **figures,
                "Most rounds": int(noise.loc[noise["contender"] == key, "rounds"].max()),
            }


def _unfinished(results: pd.DataFrame) -> list[Row]:
    groups = results.dropna(subset="failure").groupby(["contender", "failure"])["table"].unique()
    return [
        {"Contender": NAMES.get(key, key), "Cause": cause, "Tables": ", ".join(tables)}
        for (key, cause), tables in groups.items()
    ]


def _overview_plot(sampled: pd.DataFrame) -> str:
    points = []
    for key, name in NAMES.items():
        ratios = paired_ratios(sampled, key, REFERENCE)
        if len(ratios) and key != "ibu-boost":  # It lies so far out that the rest would be one dot.
            seconds, (low, high) = (
                mean_ratio(paired_ratios(sampled, key, REFERENCE, "seconds")),
                interval(ratios),
            )
            point = {"name": name, "ours": key in OURS, "seconds": seconds, "loss": mean_ratio(ratios)}
            points.append(point | {"low": low, "high": high})
    points.sort(key=lambda point: point["loss"])
    return loss_against_time(points, f"CPU time, relative to {NAMES[REFERENCE]}", "Relative test loss")


@matplotlib.rc_context(STYLE)
def _tables_plot(sampled: pd.DataFrame) -> str:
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


def divide(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The rows of the sampled tables, of the large tables taken whole, and of pure noise."""
    is_noise = results["table"].str.startswith(NOISE_PREFIX)
    return (
        results[~is_noise & (results["rows"] <= SAMPLE_ROWS)],
        results[results["rows"] > LARGE_ROWS],
        results[is_noise],
    )


def make_tables(results: pd.DataFrame) -> dict[str, list[Row]]:
    sampled, whole, noise = divide(results)
    return {
        "all": _ranking(sampled, NAMES, REFERENCE),
        "trainer": [
            {"Trainer against": name} | row
            for key, name in PEERS.items()
            if (row := _compare(sampled, "trainer", key))
        ],
        "early": _callbacks(sampled, whole, "early"),
        "refit": _callbacks(sampled, whole, "refit"),
        "ablation": [
            {"Defaults": defaults, "Stopped by": way} | _compare(sampled, key, REFERENCE)
            for key, (defaults, way) in ABLATION.items()
        ],
        "noise": list(_noise(noise)),
        "tables": _by_table(sampled),
        "unfinished": _unfinished(results),
        "targets": [*_trainer_targets(sampled, noise), *_callback_targets(sampled, whole, noise)],
    }


def write_docs(results: pd.DataFrame, command: str) -> None:
    for name, rows in make_tables(results).items():
        publish(f"comparison_{name}", rows or [{"Contender": "none"}], command)
    images = ROOT / "docs" / "images"
    images.mkdir(exist_ok=True)
    for name, plot in {"overview": _overview_plot, "tables": _tables_plot}.items():
        (images / f"comparison_{name}.svg").write_text(plot(divide(results)[0]), encoding="utf-8")

"""The groups of raw rows that are reported apart."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from benchmarks._tables import SAMPLE_ROWS

from ._plan import DEPTHS, LARGE_ROWS, NOISE_PREFIX

HOSTS = {"lightgbm": "LightGBM", "xgboost": "XGBoost"}


class Parts(NamedTuple):
    sampled: pd.DataFrame
    whole: pd.DataFrame  # the large tables with all their rows
    noise: pd.DataFrame


def divide(results: pd.DataFrame) -> Parts:
    is_noise = results["table"].str.startswith(NOISE_PREFIX)
    sampled = results[~is_noise & (results["rows"] <= SAMPLE_ROWS)]
    return Parts(sampled, results[results["rows"] > LARGE_ROWS], results[is_noise])


def callback_cases(parts: Parts) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """A label, its rows, and the pattern of its contenders' names."""
    for host, name in HOSTS.items():
        for depth in DEPTHS:
            yield f"{name}, depth {depth}", parts.sampled, f"{host}/{{}}/d{depth}"
        yield f"{name}, over {LARGE_ROWS:,} rows", parts.whole, f"{host}/{{}}/d6"

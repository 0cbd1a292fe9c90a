"""Ratios between two contenders on the splits that both finished, and their summary over tables."""

import numpy as np
import pandas as pd
from scipy.stats import gmean

RESAMPLES = 10_000


def paired_ratios(results: pd.DataFrame, contender: str, reference: str, figure: str = "loss") -> pd.Series:
    """For each table, the geometric mean over shared splits of the contender's figure to the reference's."""
    figures = results.dropna(subset=figure).set_index(["table", "split", "rows"])
    top, bottom = (figures.loc[figures["contender"] == name, figure] for name in (contender, reference))
    return (top / bottom).dropna().groupby("table").agg(gmean)


def mean_ratio(ratios: pd.Series) -> float:
    """NaN if there are no tables."""
    return float(gmean(ratios)) if len(ratios) else np.nan


def interval(ratios: pd.Series) -> tuple[float, float]:
    """The 95% bootstrap interval of the geometric mean, resampling tables."""
    resampled = np.random.default_rng(0).choice(ratios.to_numpy(), (RESAMPLES, len(ratios)))
    low, high = np.percentile(gmean(resampled, axis=1), [2.5, 97.5])
    return float(low), float(high)

"""Turns typed columns into the floats and categories that every contender takes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from screening_plugins.data import read_table
from screening_plugins.data._units import Units
from screening_plugins.data.files._cells import FEW_VALUES, as_feature
from screening_plugins.data.files._names import listed

IDENTIFIER = re.compile(r"(?i:(^|[\W_])id|^index|^row_?names|^Unnamed: 0|^__index_level_0__)$|[a-z]I[dD]$")
ROW_NUMBERS = "they look like row numbers"
COPIED_SHARE = 0.1


def _why_useless(name: str, column: pd.Series) -> str | None:
    distinct = column.nunique()
    if column.nunique(dropna=False) == 1:
        return "they are empty or constant"
    if column.dtype.kind == "O" and distinct > max(FEW_VALUES, column.count() / 2):
        return "they look like identifiers or free text (--categorical keeps one)"
    if IDENTIFIER.search(name) and distinct == len(column):
        return ROW_NUMBERS
    return None


def _counts_rows(column: pd.Series) -> bool:
    return column.dtype.kind in "iu" and not column.hasnans and bool((np.diff(column) == 1).all())


def _originals(frame: pd.DataFrame, y: np.ndarray) -> np.ndarray | None:
    """The first of each set of copies, if there are any."""
    if frame.columns.empty:
        return None
    repeats = Units().with_repeats(read_table(frame.apply(as_feature)), y).repeats
    return None if repeats is None else np.unique(repeats, return_index=True)[1]


def read_features(frame: pd.DataFrame, y: np.ndarray, kept: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Floats and categories. Columns that cannot help are left out, unless they are `kept`."""
    counters = [name for name in frame if name not in kept and _counts_rows(frame[name])]
    originals = _originals(frame.drop(columns=counters), y)
    # An identifier is one still if its row is repeated.
    distinct = frame if originals is None else frame.iloc[originals]
    reasons = pd.Series({name: _why_useless(name, distinct[name]) for name in frame if name not in kept})
    if len(distinct) < (1 - COPIED_SHARE) * len(frame):  # Whatever its name, a counter would hide the copies.
        reasons[counters] = ROW_NUMBERS
    reasons = reasons.dropna()
    for reason in reasons.unique():
        notes.append(f"Left out these columns, as {reason}: {listed(reasons.index[reasons == reason])}.")
    frame = frame.drop(columns=reasons.index)
    if frame.columns.empty:
        raise ValueError(" ".join(["No column is left to predict from.", *notes]))
    if dates := [name for name in frame if frame[name].dtype.kind == "M"]:
        notes.append(f"Read as dates: {listed(dates)}.")
    if infinite := [name for name in frame.select_dtypes("floating") if np.isinf(frame[name]).any()]:
        notes.append(f"Read infinite values as missing: {listed(infinite)}.")
    return pd.DataFrame({name: as_feature(column) for name, column in frame.items()}).reset_index(drop=True)

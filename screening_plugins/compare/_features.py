"""Turns typed columns into the floats and categories that every contender takes."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ._cells import FEW_VALUES
from ._errors import InputError, listed

IDENTIFIER = re.compile(r"(?i:(^|[\W_])id|^index|^row_?names|^Unnamed: 0|^__index_level_0__)$|[a-z]I[dD]$")


def _why_useless(name: str, column: pd.Series) -> str | None:
    distinct = column.nunique()
    if column.nunique(dropna=False) == 1:
        return "they are empty or constant"
    if column.dtype.kind == "O" and distinct > max(FEW_VALUES, column.count() / 2):
        return "they look like identifiers or free text (--categorical keeps one)"
    if IDENTIFIER.search(name) and distinct == len(column):
        return "they look like row numbers"
    return None


def as_feature(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "O":
        return column.astype(object).where(column.notna(), None).astype("category")
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(days=1)
    return column.astype(float).replace([np.inf, -np.inf], np.nan)


def read_features(frame: pd.DataFrame, kept: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """Floats and categories. Columns that cannot help are left out, unless they are `kept`."""
    distinct = frame.drop_duplicates()  # An identifier is one still if its row is repeated.
    reasons = pd.Series({name: _why_useless(name, distinct[name]) for name in frame if name not in kept})
    reasons = reasons.dropna()
    for reason in reasons.unique():
        notes.append(f"Left out these columns, as {reason}: {listed(reasons.index[reasons == reason])}.")
    frame = frame.drop(columns=reasons.index)
    if frame.columns.empty:
        raise InputError(" ".join(["No column is left to predict from.", *notes]))
    if dates := [name for name in frame if frame[name].dtype.kind == "M"]:
        notes.append(f"Read dates as days since 1970: {listed(dates)}.")
    if infinite := [name for name in frame.select_dtypes("floating") if np.isinf(frame[name]).any()]:
        notes.append(f"Read infinite values as missing: {listed(infinite)}.")
    return pd.DataFrame({name: as_feature(column) for name, column in frame.items()}).reset_index(drop=True)
